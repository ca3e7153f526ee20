# shellcheck shell=bash
# Sourced by the other scripts: installing what is missing, building, and starting ranks.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export CCACHE_BASEDIR=$PWD  # so that build folders share their objects
unset PYTHONDONTWRITEBYTECODE  # pip compiles nothing here; Python does, once, what it really imports

BUILD_PACKAGES=(
  g++ cmake ninja-build ccache pkg-config libopenmpi-dev openmpi-bin libhdf5-dev
  libboost-program-options-dev libfmt-dev libtomlplusplus-dev nlohmann-json3-dev
  libsentencepiece-dev libhwy-dev libxxhash-dev zlib1g-dev libdeflate-dev libyaml-cpp-dev
  libpcre2-dev libutf8proc-dev libcminpack-dev
)
# shellcheck disable=SC2034  # the scripts that source this use it
TEST_PACKAGES=(
  libgtest-dev libgmock-dev librapidcheck-dev libbenchmark-dev librandom123-dev libsimgrid-dev
)

say() { printf '== %s\n' "$*" >&2; }

is_debian() { command -v apt-get >/dev/null && command -v dpkg-query >/dev/null; }

# Installs those of the given Debian packages that are missing. Where it cannot, it names them and
# goes on: they may come from modules or another package manager, and the next step will tell.
need() {
  local package missing=() as_root=()
  if ! is_debian; then
    say "this is not Debian or Ubuntu, so nothing is installed. This step needs the equivalents of:"
    say "  $*"
    say "docs/guides/install.md has the plain CMake route."
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '<${db:Status-Status}>' "$package" 2>/dev/null) == *'<installed>'* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if (($(id -u) != 0)); then
    if ! sudo -n true 2>/dev/null; then
      say "packages are missing, and installing them needs root. Run this, or see docs/guides/install.md:"
      say "  sudo apt-get install ${missing[*]}"
      return
    fi
    as_root=(sudo -n)
  fi
  say "installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Builds a target of the release build, with any further CMake options.
build() {
  local target=$1
  shift
  need "${BUILD_PACKAGES[@]}"
  say "building"
  if ! cmake --preset release --log-level=WARNING "$@" >/dev/null; then
    say "CMake could not set up the build; see above for what is missing, and docs/guides/install.md."
    exit 1
  fi
  cmake --build build --target "$target" --parallel "$(nproc)" >&2
}

# Writes eight domains of text into a folder, with any further options of debian_text.py.
gather_text() {
  # python3-doc brings python3.11-doc, or this release's equivalent; g++ brings the C++ headers.
  need python3 python3-doc perl-doc dict-gcide dict-foldoc fortunes-de fortunes-es bible-kjv \
    bible-kjv-text g++
  say "gathering text"
  python3 scripts/debian_text.py "$@" >/dev/null
}

# Makes the corpus of the studies and of the training benchmark, if it is missing.
small_corpus() {
  [[ -f out/corpus-1024.h5 ]] || scripts/corpus out/corpus-1024.h5 --vocabulary 1024
}

# Runs a command on the given number of ranks, even as root or on fewer cores.
on_ranks() {
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
    mpirun --bind-to none -n "$@"
}

# Makes the virtual environment .venv with the given dependency group of pyproject.toml.
python_environment() {
  need python3 python3-venv
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check 'pip>=25.1'
  .venv/bin/pip install --quiet --disable-pip-version-check --no-compile --group "$1"
}

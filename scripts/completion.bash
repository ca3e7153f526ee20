# shellcheck shell=bash
# Completion for bash, and for zsh after `autoload -U bashcompinit && bashcompinit`.
# It asks the program for its commands, options and names.

_switchyard() {
  local program=${COMP_WORDS[0]} command=${COMP_WORDS[1]} word=${COMP_WORDS[COMP_CWORD]} names=""
  local before=${COMP_WORDS[COMP_CWORD - 1]}
  program=${program/#\~/$HOME}
  if ((COMP_CWORD == 1)); then
    names=$("$program" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\).*/\1/p')
  elif [[ $word == -* ]]; then
    names=$("$program" "$command" --help 2>/dev/null |
      sed -n 's/^  \(-. \[ \)\{0,1\}\(--[a-z-]*\).*/\2/p')
  elif [[ $before == --set || $before == --vary ]]; then
    names=$("$program" list settings | sed -n 's/^\([a-z_.0-9]*\) (default.*/\1=/p')
    compopt -o nospace 2>/dev/null
  elif [[ $before == --library ]]; then
    names=$(_switchyard_names "$program" libraries)
  elif [[ $before == --topology || $before == --like ]]; then
    names=$(_switchyard_names "$program" topologies)
  elif [[ $before == --model && $command == advise ]]; then
    names=$(_switchyard_names "$program" presets)
  elif [[ $before == run || $before == sweep ]]; then
    names=$(_switchyard_names "$program" experiments)
    compopt -o filenames 2>/dev/null
    COMPREPLY=()
    while IFS= read -r file; do COMPREPLY+=("$file"); done < <(compgen -W "$names" -f -- "$word")
    return
  fi
  # shellcheck disable=SC2207  # the names have no spaces
  COMPREPLY=($(compgen -W "$names" -- "$word"))
}

_switchyard_names() { "$1" list "$2" | awk 'NR > 2 { print $1 }'; }

complete -o default -F _switchyard switchyard

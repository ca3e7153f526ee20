#pragma once

// The checksum of a stored file: a line after the end of its HDF5 data, with the hash of every byte
// before it. HDF5's own checksums leave out text attributes and the index of chunks. Readers of
// HDF5 pass over the line, and a writer cuts it off, so a file that was edited is not called
// damaged.

#include <set>
#include <string>

#include "core/descriptor.h"
#include "store/input.h"

namespace switchyard {

/// The root attribute of a file that gets a seal once it is closed.
inline constexpr const char* kSealAttribute = "seal";

/// Appends it to a file that HDF5 has closed. `name` is for messages.
void append_seal(const Descriptor& file, const std::string& name);

/// Whether an open file ends in a seal, right or wrong.
[[nodiscard]] bool ends_in_seal(int descriptor);

/// Refuses a file whose bytes are not those that were sealed. It reads each file through once.
void check_seal(const Input& input);

/// For a file that had a seal, and that another program has written to.
void note_lost_seal(const std::string& name);
/// Those that this process has opened; on the root only.
[[nodiscard]] std::set<std::string> lost_seals();

/// From now on this process checks only small files, because another rank reads the same files.
void leave_checksums_to_root(bool leave);
[[nodiscard]] bool checks_checksums();

}  // namespace switchyard

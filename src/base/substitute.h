#pragma once

namespace tailrace {

/// What the simulator has put in place of a part of the outside world, or null. It is set only
/// while no other thread runs.
template <typename Part>
inline Part* substitute = nullptr;

}  // namespace tailrace

#pragma once

#include <cstdint>
#include <string_view>

namespace tailrace {

// Each function writes text at `out`, without quotes, and returns its end. It may scribble on up to
// `kScalarTextBytes`, unless it says otherwise.

inline constexpr int64_t kScalarTextBytes = 96;

/// The fewest digits that read back as `value`, which must be finite. Always with `.` or `e`.
char* WriteFraction(double value, char* out);
char* WriteFraction(float value, char* out);

/// A two's-complement little-endian integer of 4, 8, 16 or 32 bytes, divided by 10^scale.
char* WriteDecimal(const uint8_t* bytes, int width, int32_t scale, char* out);

/// The same for one that is big-endian, as Java writes them. Null unless it has 1 to 32 bytes.
char* WriteBigEndianDecimal(std::string_view bytes, int64_t scale, char* out);

/// `YYYY-MM-DD`. A year outside 0 to 9999 takes a sign, as in ISO 8601.
char* WriteDate(int64_t days, char* out);

/// `HH:MM:SS`, then 3, 6 or 9 digits if `nanos` is not zero.
char* WriteTimeOfDay(uint32_t seconds, uint32_t nanos, char* out);

/// ISO 8601, such as `P14M3DT-0.5S`. Each part has its own sign.
char* WritePeriod(int32_t months, int32_t days, int64_t ticks, int64_t ticks_per_second, char* out);

char* WriteUuid(const uint8_t* bytes, char* out);

/// Needs 4 bytes for every 3, rounded up.
char* WriteBase64(std::string_view bytes, char* out);

/// Whether `text` can go between JSON's quotes as it is.
bool IsPlainJsonString(std::string_view text);

/// The inside of a JSON string. Needs 6 bytes for each one.
char* WriteEscaped(std::string_view text, char* out);

}  // namespace tailrace

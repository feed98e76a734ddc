// Writes an RGB picture as an uncompressed PNG, so that the example needs no library for it.
#pragma once

#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

namespace png {

inline std::string big_endian(uint32_t value) {
  return {char(value >> 24), char(value >> 16), char(value >> 8), char(value)};
}

inline std::string chunk(const std::string &type, const std::string &data) {
  uint32_t crc = ~0u;
  for (const unsigned char byte : type + data) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xedb88320u : 0);
  }
  return big_endian(uint32_t(data.size())) + type + data + big_endian(~crc);
}

// A zlib stream with a stored block for each row, of under 64 KiB.
inline std::string store(const std::vector<std::string> &rows) {
  std::string stream = "\x78\x01";
  uint32_t sum = 1, sum_of_sums = 0;
  for (const std::string &row : rows) {
    const std::string line = '\0' + row;  // the row's filter: none
    const size_t length = line.size();
    stream += {char(&row == &rows.back()), char(length), char(length >> 8), char(~length), char(~length >> 8)};
    stream += line;
    for (const unsigned char byte : line) {
      sum = (sum + byte) % 65521;
      sum_of_sums = (sum_of_sums + sum) % 65521;
    }
  }
  return stream + big_endian(sum_of_sums << 16 | sum);
}

// Each row holds three bytes for each pixel. Returns whether the file was written.
inline bool write(const std::string &path, const std::vector<std::string> &rows) {
  const std::string size = big_endian(uint32_t(rows[0].size() / 3)) + big_endian(uint32_t(rows.size()));
  const std::string eight_bit_rgb{8, 2, 0, 0, 0};
  std::ofstream file(path, std::ios::binary);
  file << "\x89PNG\r\n\x1a\n" << chunk("IHDR", size + eight_bit_rgb) << chunk("IDAT", store(rows)) << chunk("IEND", "");
  file.close();
  return file.good();
}

}  // namespace png

#include "tailrace/record/headers.h"

#include <gtest/gtest.h>

namespace tailrace {
namespace {

using namespace std::string_view_literals;

TEST(Headers, HaveTheDocumentedLayout) {
  const std::vector<Header> headers = {{"a", "x"}, {"n", std::nullopt}};
  const auto want = "\0\0\0\2\0\0\0\1a\0\0\0\1x\0\0\0\1n\xff\xff\xff\xff"sv;
  EXPECT_EQ(EncodeHeaders(headers), want);
  EXPECT_EQ(EncodeHeaders({}), kNoHeaders);
  std::vector<Header> decoded;
  ASSERT_TRUE(DecodeHeaders(want, decoded));
  EXPECT_EQ(decoded, headers);
}

TEST(Headers, RefuseDamage) {
  const std::string good = EncodeHeaders(std::vector<Header>{{"k", "v"}, {"k", ""}});
  std::vector<Header> decoded;
  for (size_t length = 0; length < good.size(); ++length) {
    EXPECT_FALSE(DecodeHeaders(good.substr(0, length), decoded)) << length;
  }
  EXPECT_FALSE(DecodeHeaders(good + "x", decoded));
  EXPECT_FALSE(DecodeHeaders("\xff\xff\xff\xff"sv, decoded));
  EXPECT_FALSE(DecodeHeaders("\0\0\0\1\xff\xff\xff\xff\0\0\0\0"sv, decoded));
  EXPECT_FALSE(DecodeHeaders("\0\0\0\1\0\0\0\1k\xff\xff\xff\xfe"sv, decoded));
}

}  // namespace
}  // namespace tailrace

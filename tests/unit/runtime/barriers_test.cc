#include "tailrace/runtime/barriers.h"

#include "tailrace/kafka/demo_broker.h"
#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;

std::string FromHex(std::string hex) {
  std::erase(hex, ' ');
  std::string bytes;
  for (size_t at = 0; at < hex.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

class Cuts : public testing::Test {
 protected:
  const std::string key_ = FromHex("0000 0002 0001 67 0000000000000005");
  const std::string complete_ = FromHex(
      "0000 00000000000003e8 00000000000003e9 00 00000001 0002 696e 00000002"
      "00000000 000000000000000a 00000001 0000000000000100 00000000");
  const std::string partial_ = FromHex(
      "0000 00000000000007d0 00000000000007d1 01 00000001 0002 696e 00000001"
      "00000000 0000000000000014 00000001 0002 696e 00000001");
  const std::string announcement_ = FromHex("0000 0001 0001 67 0000000000000005");
  /// `Apply` asks nothing of it.
  std::unique_ptr<DemoBroker> broker_ = Ok(DemoBroker::Start());
  std::unique_ptr<Cluster> cluster_ = Ok(MakeCluster({broker_->address()}));
  CutReader reader_{*cluster_, {}, "g"};
};

TEST_F(Cuts, AreAnnouncedPublishedAndExpired) {
  Ok(reader_.Apply({announcement_, ""}));
  EXPECT_THAT(reader_.announced(), ElementsAre(Key(5)));
  Ok(reader_.Apply({key_, complete_}));
  Ok(reader_.Apply({announcement_, ""}));
  EXPECT_THAT(reader_.announced(), IsEmpty());
  EXPECT_EQ(reader_.cuts().at(5), (Cut{"g", 5, 1000, 1001, {{{"in", 0}, 10}, {{"in", 1}, 256}}}));
  Ok(reader_.Apply({key_, std::nullopt}));
  EXPECT_THAT(reader_.cuts(), IsEmpty());
}

TEST_F(Cuts, ThatArePartialOrOthersArePassedOver) {
  Ok(reader_.Apply({announcement_, ""}));
  Ok(reader_.Apply({key_, partial_}));
  Ok(reader_.Apply({FromHex("0000 0002 0001 68 0000000000000006"), complete_}));
  Ok(reader_.Apply({FromHex("0000 0000 0001 67"), "a group's settings"}));
  Ok(reader_.Apply({std::nullopt, "junk"}));
  EXPECT_THAT(reader_.cuts(), IsEmpty());
  EXPECT_THAT(reader_.announced(), IsEmpty());
}

TEST_F(Cuts, ThatAreMalformedAreErrors) {
  const auto with_byte = [&](size_t at, char byte) {
    std::string value = complete_;
    value[at] = byte;
    return reader_.Apply({key_, value}).message();
  };
  EXPECT_THAT(with_byte(1, 1), HasSubstr("format version 1"));
  EXPECT_THAT(reader_.Apply({FromHex("0001 ff"), ""}).message(), HasSubstr("format version 1"));
  EXPECT_THAT(with_byte(18, 2), HasSubstr("status"));
  EXPECT_THAT(with_byte(19, '\xff'), HasSubstr("negative"));
  EXPECT_THAT(with_byte(19, '\x7f'), HasSubstr("cut short"));
  EXPECT_THAT(reader_.Apply({key_, complete_ + "x"}).message(), HasSubstr("trailing"));
  EXPECT_THAT(reader_.Apply({key_ + "x", complete_}).message(), HasSubstr("trailing"));
  for (size_t size = 0; size < complete_.size(); ++size) {
    EXPECT_FALSE(reader_.Apply({key_, complete_.substr(0, size)}).ok()) << size;
  }
  EXPECT_THAT(reader_.cuts(), IsEmpty());
}

}  // namespace
}  // namespace tailrace::codecs

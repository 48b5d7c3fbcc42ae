#include "prefix/record.hpp"

#include "support/hidden.hpp"
#include "support/json.hpp"
#include "testing.hpp"

namespace opsbuild {

TEST_CASE("a record reads back as it was written, and no part of one reads at all") {
  CHECK(rc::check([] {
    Record record = usual_record();
    record.manifest = hidden_path(*text_of("a\"\\\n\t/{}"));
    record.module = *text_of("a\"\\\n\t/{}");
    record.operators = *rc::gen::resize(5, rc::gen::container<Strings>(text_of("a:\"")));
    record.checksum = {*rc::gen::arbitrary<uint32_t>(), *rc::gen::arbitrary<uint32_t>()};
    record.published_ns = *rc::gen::nonNegative<int64_t>();
    record.needs.without_bf16 = *rc::gen::arbitrary<bool>();
    const std::string text = record_text(record);
    RC_ASSERT((parse_record(text).record == record));
    const std::string part = text.substr(0, *rc::gen::inRange<size_t>(0, text.rfind('}') + 1));
    RC_ASSERT((parse_record(part).fault == RecordFault::damaged));
  }));
}

TEST_CASE("a value of another type, anywhere, is damage") {
  const Json whole = Json::parse(record_text(usual_record()));
  const Json leaves = whole.flatten();
  for (const auto& leaf : leaves.items()) {
    for (const Json& value : {Json(), Json(-1), Json(1.5), Json(1e21), Json::object(), Json::array({1})}) {
      Json changed = whole;
      changed[Json::json_pointer(leaf.key())] = value;
      INFO(leaf.key() << " = " << value);
      CHECK(parse_record(changed.dump()).fault == RecordFault::damaged);
    }
  }
}

TEST_CASE("a record cannot point outside its prefix") {
  for (const char* name : {"..", "../other", "/lib", ""}) {
    Record record = usual_record();
    record.build = name;
    CHECK(parse_record(record_text(record)).fault == RecordFault::damaged);
  }
}

TEST_CASE("a record is named after the machines that its library is for") {
  const Record usual = usual_record();
  Record rebuilt = usual;
  rebuilt.version = "2.0.0";
  rebuilt.needs.glibc = "2.38";
  CHECK(variant_name(rebuilt) == variant_name(usual));
  rebuilt.needs.gpu_archs = {"9.0+PTX"};
  CHECK(variant_name(rebuilt) != variant_name(usual));
  // Prefixes store this name: under another one, a new build would no longer replace the old.
  CHECK(variant_name(usual) == "stable-cpu-2497edcf3aba");
}

}  // namespace opsbuild

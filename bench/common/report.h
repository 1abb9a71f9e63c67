// A benchmark program answers in JSON objects, one a line; run.py does the statistics.
#ifndef BENCH_COMMON_REPORT_H
#define BENCH_COMMON_REPORT_H

#include <cstdio>
#include <exception>
#include <string>
#include <type_traits>
#include <vector>

namespace bench
{

class Report
{
  public:
    template <class Value>
    Report &add(const char *key, const Value &value)
    {
        fields_.append(fields_.empty() ? "" : ",").append(encode(key) + ":").append(encode(value));
        return *this;
    }

    void print() const
    {
        std::puts(encode(*this).c_str());
        (void)std::fflush(stdout);
    }

  private:
    static std::string encode(const Report &report)
    {
        return std::string("{").append(report.fields_).append("}");
    }

    static std::string encode(const std::string &text)
    {
        std::string quoted = "\"";
        for (char letter : text) {
            if (letter == '"' || letter == '\\')
                quoted += '\\';
            quoted += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
        }
        return quoted + "\"";
    }

    template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
    static std::string encode(Number number)
    {
        char text[32];
        (void)std::snprintf(text, sizeof text, "%.15g", static_cast<double>(number));
        return text;
    }

    template <class Item>
    static std::string encode(const std::vector<Item> &items)
    {
        std::string list = "[";
        for (const Item &item : items)
            list.append(&item == items.data() ? "" : ",").append(encode(item));
        return list + "]";
    }

    std::string fields_;
};

// Runs a program's body and gives its exit status. A failure becomes its last answer.
template <class Body>
int report_failures(Body body) noexcept
{
    try {
        body();
        return 0;
    } catch (const std::exception &failure) {
        Report().add("error", failure.what()).print();
        return 1;
    }
}

} // namespace bench

#endif

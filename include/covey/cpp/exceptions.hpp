/*
 * Part of <covey.hpp>: how an exception gets from a task to its future.
 *
 * On a thread, the future owns the exception itself. From a process, only a failure's code and
 * message come back. The code then holds the index of a standard type and any error number, and the
 * message holds the text. Both may be wrong, since a worker wrote them.
 */
#ifndef COVEY_CPP_EXCEPTIONS_HPP
#define COVEY_CPP_EXCEPTIONS_HPP

#include <covey/cpp/error.hpp>

#include <any>
#include <filesystem>
#include <functional>
#include <future>
#include <ios>
#include <new>
#include <optional>
#include <pthread.h>
#include <string_view>
#include <system_error>
#include <typeinfo>
#include <variant>

namespace covey::detail
{

/* The start of every attachment that this header makes. */
struct attachment : covey_attachment {
    attachment() : covey_attachment{destroy_attachment, nullptr}
    {
    }
    attachment(const attachment &) = delete;
    attachment &operator=(const attachment &) = delete;
    virtual ~attachment() = default;

    static void destroy_attachment(covey_attachment *self) noexcept
    {
        delete static_cast<attachment *>(self);
    }

    std::exception_ptr exception;
};

/*
 * Postpones pthread_cancel() while the engine runs the user's code in the user's own thread. A
 * cancellation unwinds as an exception does, but glibc aborts if a handler keeps it from going on.
 */
class cancellation_postponed
{
  public:
    cancellation_postponed() noexcept
    {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_);
    }
    cancellation_postponed(const cancellation_postponed &) = delete;
    cancellation_postponed &operator=(const cancellation_postponed &) = delete;
    ~cancellation_postponed()
    {
        pthread_setcancelstate(before_, &before_);
    }

  private:
    int before_ = PTHREAD_CANCEL_ENABLE;
};

/* A standard exception whose constructors cannot give it the text that it had. */
template <class Exception> class with_text : public Exception
{
  public:
    template <class... Args>
    explicit with_text(const std::string &text, const Args &...args)
        : Exception(args...), text_(std::make_shared<std::string>(text))
    {
    }

    const char *what() const noexcept override
    {
        return text_->c_str();
    }

  private:
    std::shared_ptr<const std::string> text_;
};

/* The parts of a failure's code, from the lowest digit up. */
inline constexpr int type_radix = 32;
inline constexpr int emptiness_radix = 2; // the engine replaces an empty message with its own
inline constexpr int category_radix = 4;
inline constexpr int number_radix = 1 << 23;

/* In a message, it comes before each path of a filesystem_error. */
inline constexpr char path_separator = '\x1f';

inline const std::error_category &standard_category(int index) noexcept
{
    const std::error_category *all[category_radix] = {
        &std::generic_category(), &std::system_category(), &std::iostream_category(),
        &std::future_category()};
    return *all[index];
}

/* Negative if the owner could not make the same error code. */
inline int pack_error_code(const std::error_code &code) noexcept
{
    for (int index = 0; index < category_radix; index++) {
        if (code.category() == standard_category(index) && code.value() >= 0 &&
            code.value() < number_radix)
            return code.value() * category_radix + index;
    }
    return -1;
}

template <class Exception>
inline constexpr bool has_error_code =
    std::is_base_of_v<std::system_error, Exception> || std::is_same_v<std::future_error, Exception>;

/* Fails the task if `thrown` is an Exception, and gives the code; or else gives 0. */
template <class Exception> int fail_as(covey_task *task, const std::exception &thrown, int type)
{
    const auto *exception = dynamic_cast<const Exception *>(&thrown);
    if (!exception)
        return 0;
    int packed = 0;
    if constexpr (has_error_code<Exception>)
        packed = pack_error_code(exception->code());
    if (packed < 0)
        return 0;
    int code = (packed * emptiness_radix + (*thrown.what() == '\0' ? 1 : 0)) * type_radix + type;
    if constexpr (std::is_same_v<Exception, std::filesystem::filesystem_error>)
        covey_fail(task, code, "%s%c%s%c%s", thrown.what(), path_separator,
                   exception->path1().c_str(), path_separator, exception->path2().c_str());
    else
        covey_fail(task, code, "%s", thrown.what());
    return code;
}

/* Removes the text up to the next separator, and gives it. */
inline std::string next_field(std::string_view &rest)
{
    std::string field(rest.substr(0, rest.find(path_separator)));
    rest.remove_prefix(field.size() + (field.size() < rest.size() ? 1 : 0));
    return field;
}

template <class Exception> [[noreturn]] void throw_as(const char *text, const std::error_code &code)
{
    if constexpr (std::is_same_v<Exception, std::filesystem::filesystem_error>) {
        std::string_view rest = text;
        std::string what = next_field(rest);
        std::string first_path = next_field(rest);
        throw with_text<Exception>(what, "", first_path, std::string(rest), code);
    } else if constexpr (std::is_same_v<Exception, std::ios_base::failure>) {
        throw with_text<Exception>(text, "", code);
    } else if constexpr (std::is_same_v<Exception, std::system_error>) {
        throw with_text<Exception>(text, code);
    } else if constexpr (std::is_same_v<Exception, std::future_error>) {
        throw with_text<Exception>(text, static_cast<std::future_errc>(code.value()));
    } else if constexpr (std::is_constructible_v<Exception, const std::string &>) {
        throw Exception(text);
    } else {
        if (std::string_view(Exception().what()) == text)
            throw Exception();
        throw with_text<Exception>(text);
    }
}

/* Types are numbered from 1, and the first that fits is used. */
template <class... Exceptions> struct exception_list {
    static_assert(sizeof...(Exceptions) < type_radix);

    static int fail(covey_task *task, const std::exception &thrown)
    {
        int type = 0;
        int code = 0;
        ((code = code != 0 ? code : fail_as<Exceptions>(task, thrown, ++type)), ...);
        return code;
    }

    /* Returns only if the code names none of the types. */
    static void rethrow(int code, const char *text)
    {
        if (code / type_radix % emptiness_radix == 1)
            text = "";
        int packed = code / type_radix / emptiness_radix;
        std::error_code error_code(packed / category_radix,
                                   standard_category(packed % category_radix));
        int type = 0;
        ((++type == code % type_radix ? throw_as<Exceptions>(text, error_code) : void()), ...);
    }
};

/* Each comes before its base. */
using standard_exceptions =
    exception_list<std::filesystem::filesystem_error, std::ios_base::failure, std::system_error,
                   std::range_error, std::overflow_error, std::underflow_error, std::runtime_error,
                   std::future_error, std::invalid_argument, std::domain_error, std::length_error,
                   std::out_of_range, std::logic_error, std::bad_array_new_length, std::bad_alloc,
                   std::bad_any_cast, std::bad_cast, std::bad_typeid, std::bad_exception,
                   std::bad_function_call, std::bad_optional_access, std::bad_variant_access,
                   std::bad_weak_ptr, std::exception>;

/* In a handler: fails the task with the type and text of the exception. Gives what to return. */
inline int fail_with_text(covey_task *task) noexcept
{
    try {
        throw;
    } catch (const std::exception &thrown) {
        return standard_exceptions::fail(task, thrown);
    } catch (...) {
        return covey_fail(task, 0, "the task threw something that is not a std::exception");
    }
}

/* Throws whatever is to be thrown for a `status` from covey_future_result(). */
[[noreturn]] inline void throw_failure(covey_future *future, int status)
{
    if (status == COVEY_EFORKED)
        throw_last_error(status);
    error failure(future);
    const auto *attached = static_cast<const attachment *>(covey_future_attachment(future));
    if (status == COVEY_EFAILED && attached && attached->exception)
        std::rethrow_exception(attached->exception);
    if (status == COVEY_EFAILED && failure.code() > 0)
        standard_exceptions::rethrow(failure.code(), failure.what());
    throw error(failure);
}

} // namespace covey::detail

#endif

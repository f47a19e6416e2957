/* Part of <covey.hpp>: the exception for covey's own failures. */
#ifndef COVEY_CPP_ERROR_HPP
#define COVEY_CPP_ERROR_HPP

#include <covey.h>

#include <cstdlib>
#include <cxxabi.h>
#include <memory>
#include <stdexcept>
#include <string>

namespace covey
{
namespace detail
{

/* A unique_ptr to a handle of the C API. */
template <auto Free> struct freed_by {
    template <class T> void operator()(T *pointer) const noexcept
    {
        Free(pointer);
    }
};

template <class T, auto Free> using handle = std::unique_ptr<T, freed_by<Free>>;

/* Turns each mangled name in a backtrace into C++. */
inline std::string demangle_names(std::string text)
{
    for (std::size_t start = 0; (start = text.find(" _Z", start)) != std::string::npos;) {
        start++;
        std::string name = text.substr(start, text.find_first_of(" .", start) - start);
        std::unique_ptr<char, void (*)(void *)> plain(
            abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
        if (plain)
            text.replace(start, name.size(), plain.get());
    }
    return text;
}

} // namespace detail

/** A call that was refused, or a task that crashed, passed a limit, or was cancelled or stopped. */
class error : public std::runtime_error
{
  public:
    error(int status, const std::string &message) : std::runtime_error(message)
    {
        report_.status = status;
        report_.exit_code = -1;
    }

    /** The outcome of a future that has ended without a result. */
    explicit error(covey_future *future)
        : std::runtime_error(covey_future_message(future)),
          backtrace_(std::make_shared<std::string>(covey_future_backtrace(future)))
    {
        covey_future_info(future, &report_);
    }

    /** A covey_status, such as COVEY_ECRASHED or COVEY_EOVERTIME. */
    int status() const noexcept
    {
        return report_.status;
    }

    /** With COVEY_EFAILED, why: COVEY_ENOMEM for a task that passed its memory limit. */
    int code() const noexcept
    {
        return report_.code;
    }

    /** The signal that ended the task's process, or 0. */
    int signal() const noexcept
    {
        return report_.signal;
    }

    /** The exit code, if the task's process exited under it; otherwise -1. */
    int exit_code() const noexcept
    {
        return report_.exit_code;
    }

    /** Where the task was when its process crashed or passed a limit: a frame a line, or empty. */
    std::string backtrace() const
    {
        return backtrace_ ? detail::demangle_names(*backtrace_) : std::string();
    }

  private:
    covey_future_report report_ = COVEY_FUTURE_REPORT_INIT;
    std::shared_ptr<const std::string> backtrace_; // shared, so that a copy cannot throw
};

namespace detail
{

[[noreturn]] inline void throw_last_error(int status)
{
    throw error(status, status == COVEY_ETIMEDOUT ? covey_strerror(status) : covey_last_error());
}

inline void check(int status)
{
    if (status < 0)
        throw_last_error(status);
}

/* For a call that answers either COVEY_OK or `no`. */
inline bool succeeded(int status, int no)
{
    if (status != no)
        check(status);
    return status != no;
}

} // namespace detail
} // namespace covey

#endif

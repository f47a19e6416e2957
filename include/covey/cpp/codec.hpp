/*
 * Part of <covey.hpp>: how arguments and results travel between processes.
 *
 * The functions that write return `auto`, not `void`. They are then instantiated where they are
 * called, so that clang can name the user's line when it refuses a type.
 */
#ifndef COVEY_CPP_CODEC_HPP
#define COVEY_CPP_CODEC_HPP

#include <covey/cpp/addresses.hpp>
#include <covey/cpp/error.hpp>

#include <cstring>
#include <filesystem>
#include <new>
#include <string>
#include <tuple>
#include <vector>

namespace covey
{

/**
 * The customization point. To send a type of your own, specialize it with these two:
 *
 *     static void write(covey::writer &out, const T &value);
 *     static T read(covey::reader &in);
 *
 * `write` may be called twice for one value, and must write the same both times.
 */
template <class T> struct codec;

/** Takes the parts of a value. */
class writer
{
  public:
    /** What does not fit in the buffer is only counted. */
    writer(void *buffer, std::size_t capacity) noexcept
        : buffer_(static_cast<char *>(buffer)), capacity_(capacity)
    {
    }

    /** Writes each value through its codec. */
    template <class... T> auto write(const T &...values)
    {
        (codec<T>::write(*this, values), ...);
    }

    void write_bytes(const void *data, std::size_t size) noexcept
    {
        if (size > 0 && size_ <= capacity_ && size <= capacity_ - size_)
            std::memcpy(buffer_ + size_, data, size);
        size_ += size;
    }

    /** The number of bytes so far. */
    std::size_t size() const noexcept
    {
        return size_;
    }

  private:
    char *buffer_;
    std::size_t capacity_;
    std::size_t size_ = 0;
};

/** Gives back the parts of a value, and throws covey::error rather than read past their end. */
class reader
{
  public:
    reader(const void *data, std::size_t size) noexcept
        : next_(static_cast<const char *>(data)), left_(size)
    {
    }

    template <class T> T read()
    {
        return codec<T>::read(*this);
    }

    /** The next `size` bytes, which have no alignment. */
    const void *read_bytes(std::size_t size)
    {
        require(size <= left_);
        left_ -= size;
        return std::exchange(next_, next_ + size);
    }

    /** Reads a size_t, and checks that so many items of at least `item_size` bytes can follow. */
    std::size_t read_count(std::size_t item_size = 1)
    {
        std::size_t count;
        std::memcpy(&count, read_bytes(sizeof count), sizeof count);
        require(item_size == 0 || count <= left_ / item_size);
        return count;
    }

    /** Throws covey::error unless the condition holds. */
    static void require(bool is_well_formed)
    {
        if (!is_well_formed)
            throw error(COVEY_EFAILED,
                        "a value from another process is malformed: that process "
                        "has damaged it, or a covey::codec reads other than it writes");
    }

    /** The number of bytes that have not been read. */
    std::size_t left() const noexcept
    {
        return left_;
    }

  private:
    const char *next_;
    std::size_t left_;
};

namespace detail
{

template <class T>
inline constexpr bool is_bytewise =
    std::is_trivially_copyable_v<T> &&std::is_trivially_move_constructible_v<T>;

// NOLINTNEXTLINE(bugprone-sizeof-expression): a thread's value may well be a pointer
template <class T> inline constexpr std::size_t size_of = sizeof(T);

/* Copies an object out of bytes. T needs no default constructor, which a lambda lacks in C++17. */
template <class T> T load(const void *bytes) noexcept
{
    alignas(T) unsigned char storage[size_of<T>];
    std::memcpy(storage, bytes, sizeof storage);
    return std::move(*std::launder(reinterpret_cast<T *>(storage)));
}

template <class T> struct bytewise_codec {
    static void write(writer &out, const T &value) noexcept
    {
        out.write_bytes(std::addressof(value), sizeof(T));
    }

    static T read(reader &in)
    {
        return load<T>(in.read_bytes(sizeof(T)));
    }
};

/* Whether T travels as its own bytes, so that an array of them can be copied in one piece. */
template <class T>
inline constexpr bool travels_as_bytes = std::is_base_of_v<bytewise_codec<T>, codec<T>>;

/* An assertion in a class would be followed by a page of errors about that class. */
template <class T> struct refused_codec {
    static auto refuse()
    {
        static_assert(is_bytewise<T>,
                      "covey: this type cannot go to another process, since it is not trivially "
                      "copyable: specialize covey::codec for it");
        static_assert(
            !is_bytewise<T>,
            "covey: a pointer, reference or view cannot go to another process, where its "
            "address leads nowhere: send the value, such as a std::string or std::vector");
    }

    static auto write(writer &, const T &)
    {
        refuse();
    }

    static T read(reader &)
    {
        refuse();
        std::terminate();
    }
};

template <class T>
using default_codec = std::conditional_t<
    std::conjunction_v<std::bool_constant<is_bytewise<T>>, std::negation<holds_address<T>>>,
    bytewise_codec<T>, refused_codec<T>>;

/* Every item takes a byte at least, so that a message's size bounds the count that it may claim. */
template <class T> auto write_item(writer &out, const T &item)
{
    std::size_t before = out.size();
    out.write(item);
    if (out.size() == before)
        out.write_bytes("", 1);
}

template <class T> T read_item(reader &in)
{
    std::size_t before = in.left();
    T item = in.read<T>();
    if (in.left() == before)
        in.read_bytes(1);
    return item;
}

template <class Sequence> struct sequence_codec {
    using item = typename Sequence::value_type;

    static auto write(writer &out, const Sequence &items)
    {
        out.write(items.size());
        if constexpr (travels_as_bytes<item>) {
            out.write_bytes(items.data(), items.size() * sizeof(item));
        } else {
            for (const auto &each : items)
                write_item<item>(out, each);
        }
    }

    static Sequence read(reader &in)
    {
        std::size_t count = in.read_count(travels_as_bytes<item> ? sizeof(item) : 1);
        Sequence items;
        if constexpr (travels_as_bytes<item> && std::is_default_constructible_v<item>) {
            items.resize(count);
            if (count > 0)
                std::memcpy(static_cast<void *>(items.data()), in.read_bytes(count * sizeof(item)),
                            count * sizeof(item));
        } else {
            for (; count > 0; count--)
                items.push_back(read_item<item>(in));
        }
        return items;
    }
};

/* Braces read their elements from left to right. */
template <class Tuple, class... Element> struct tuple_codec {
    static auto write(writer &out, const Tuple &tuple)
    {
        std::apply([&](const auto &...elements) { out.write(elements...); }, tuple);
    }

    static Tuple read([[maybe_unused]] reader &in)
    {
        return Tuple{in.read<std::remove_const_t<Element>>()...};
    }
};

template <class T, std::size_t Size> struct array_codec {
    static auto write(writer &out, const std::array<T, Size> &items)
    {
        for (const T &item : items)
            out.write(item);
    }

    static std::array<T, Size> read(reader &in)
    {
        std::array<T, Size> items{};
        for (T &item : items)
            item = in.read<T>();
        return items;
    }
};

/* Reads a value that takes all of the bytes. */
template <class T> T decode(const void *data, std::size_t size)
{
    reader in(data, size);
    T value = in.read<T>();
    reader::require(in.left() == 0);
    return value;
}

/* The bytes of a message. A small one is written on the stack; a large one is counted first. */
class message
{
  public:
    /* `fill` takes a writer. `allocate` gives room for so many bytes, or throws. */
    template <class Fill, class Allocate> message(const Fill &fill, const Allocate &allocate)
    {
        writer out(small_, sizeof small_);
        fill(out);
        size_ = out.size();
        if (size_ <= sizeof small_)
            return;
        data_ = allocate(size_);
        writer again(data_, size_);
        fill(again);
        if (again.size() != size_)
            throw error(COVEY_EINVAL, "a covey::codec has written one value in two ways");
    }

    message(const message &) = delete;
    message &operator=(const message &) = delete;

    const void *data() const noexcept
    {
        return data_;
    }

    std::size_t size() const noexcept
    {
        return size_;
    }

    bool is_small() const noexcept
    {
        return data_ == small_;
    }

  private:
    char small_[256];
    void *data_ = small_;
    std::size_t size_;
};

} // namespace detail

/* Trivially copyable types travel as their bytes. The others that are built in follow. */
template <class T> struct codec : detail::default_codec<T> {
};

/* Any byte but 0 and 1 would make a bool that is neither true nor false. */
template <> struct codec<bool> {
    static void write(writer &out, bool value) noexcept
    {
        out.write_bytes(&value, 1);
    }

    static bool read(reader &in)
    {
        auto byte = in.read<unsigned char>();
        reader::require(byte <= 1);
        return byte == 1;
    }
};

template <class Char, class Traits>
struct codec<std::basic_string<Char, Traits>>
    : detail::sequence_codec<std::basic_string<Char, Traits>> {
};

template <> struct codec<std::filesystem::path> {
    static void write(writer &out, const std::filesystem::path &path)
    {
        out.write(path.native());
    }

    static std::filesystem::path read(reader &in)
    {
        return in.read<std::string>();
    }
};

template <class T> struct codec<std::vector<T>> : detail::sequence_codec<std::vector<T>> {
};

template <class... T> struct codec<std::tuple<T...>> : detail::tuple_codec<std::tuple<T...>, T...> {
};

template <class First, class Second>
struct codec<std::pair<First, Second>>
    : detail::tuple_codec<std::pair<First, Second>, First, Second> {
};

template <class T, std::size_t Size>
struct codec<std::array<T, Size>>
    : std::conditional_t<detail::travels_as_bytes<T>, detail::bytewise_codec<std::array<T, Size>>,
                         detail::array_codec<T, Size>> {
};

template <class T> struct codec<std::optional<T>> {
    static auto write(writer &out, const std::optional<T> &value)
    {
        out.write(value.has_value());
        if (value)
            out.write(*value);
    }

    static std::optional<T> read(reader &in)
    {
        if (!in.read<bool>())
            return std::nullopt;
        return std::optional<T>(std::in_place, in.read<T>());
    }
};

} // namespace covey

#endif

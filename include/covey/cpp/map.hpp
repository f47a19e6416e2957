/* Part of <covey.hpp>: maps as ranges. */
#ifndef COVEY_CPP_MAP_HPP
#define COVEY_CPP_MAP_HPP

#include <covey/cpp/future.hpp>

namespace covey
{
namespace detail
{

/* std::begin() and std::end(), or a range's own free functions. */
namespace range_calls
{
using std::begin;
using std::end;

template <class Range> auto begin_of(Range &range) -> decltype(begin(range))
{
    return begin(range);
}

template <class Range> auto end_of(Range &range) -> decltype(end(range))
{
    return end(range);
}
} // namespace range_calls

using range_calls::begin_of;
using range_calls::end_of;

template <class Range> using iterator_of = decltype(begin_of(std::declval<Range &>()));
template <class Range> using reference_of = decltype(*std::declval<iterator_of<Range> &>());
template <class Range> using size_call = decltype(std::size(std::declval<Range &>()));
template <class Range> using data_call = decltype(std::data(std::declval<Range &>()));
template <class Range>
using iterator_value = typename std::iterator_traits<iterator_of<Range>>::value_type;

/* The iterator's value_type comes first, since `*` may give a proxy, as for vector<bool>. */
template <class Range, bool = has<iterator_value, Range>> struct item_type {
    using type = std::decay_t<reference_of<Range>>;
};
template <class Range> struct item_type<Range, true> {
    using type = std::remove_cv_t<iterator_value<Range>>;
};
template <class Range> using item_of = typename item_type<Range>::type;

/* Reads a range one item at a time. It holds a temporary itself, and any other by reference. */
template <class Range> class cursor
{
  public:
    explicit cursor(Range &&range) : range_(std::forward<Range>(range))
    {
    }

    Range &range() noexcept
    {
        return range_;
    }

    /* Moves to the first or the next item. It never reads ahead, since a read may block. */
    bool advance()
    {
        if (position_)
            ++*position_;
        else
            position_.emplace(begin_of(range_));
        return *position_ != end_of(range_);
    }

    reference_of<Range> item()
    {
        return **position_;
    }

  private:
    Range range_;
    std::optional<iterator_of<Range>> position_;
};

/* A C map, and what feeds it. Each kind of pool derives its own. */
class map_source
{
  public:
    map_source() = default;
    map_source(const map_source &) = delete;
    map_source &operator=(const map_source &) = delete;
    virtual ~map_source() = default;

    /* Waits for a future and gives it to the caller, or gives null after the last. */
    covey_future *next(std::size_t &index)
    {
        if (has_ended_)
            return nullptr;
        covey_future *future;
        int status = covey_map_next(map_.get(), COVEY_FOREVER, &future, &index);
        has_ended_ = status == COVEY_EFAILED || status == COVEY_ECLOSED || status == COVEY_EBROKEN;
        if (status == COVEY_EFAILED && input_error_)
            std::rethrow_exception(input_error_);
        if (succeeded(status, COVEY_EEND))
            item_ended(index);
        return future;
    }

  protected:
    /* Gives the argument for the next item, or false at the end. It may throw. */
    virtual bool read(const void *&argument, std::size_t &size) = 0;

    virtual void item_ended(std::size_t) noexcept
    {
    }

    void start(covey_pool *pool, covey_fn *fn, const covey_map_options &options)
    {
        covey_map *made;
        check(covey_map_generator(&made, pool, fn, generate, this, &options));
        map_.reset(made);
    }

    handle<covey_map, covey_map_free> map_;

  private:
    static int generate(void *context, const void **argument, std::size_t *size) noexcept
    {
        auto &self = *static_cast<map_source *>(context);
        cancellation_postponed postponed;
        try {
            return self.read(*argument, *size) ? COVEY_OK : COVEY_EEND;
        } catch (...) {
            self.input_error_ = std::current_exception();
            return COVEY_EFAILED;
        }
    }

    std::exception_ptr input_error_;
    bool has_ended_ = false; // a failure that ends the map is thrown once, or retries never end
};

/* A map that has started, for tasks that return T. */
template <class T> struct started_map {
    std::unique_ptr<map_source> source;
    decoder<T> decode;
};

} // namespace detail

/** An item's position in the input of map_completed(), and its future, which has ended. */
template <class T> struct completed {
    std::size_t index;
    future<T> result;
};

/**
 * What a map gives: a range for one pass, by one thread at a time. Its elements are the results,
 * or for map_completed() a completed<T> each, and may be moved from. Reaching an element waits for
 * it, and throws what future::get() would. An exception from the input comes after the last one.
 *
 * Destroying it cancels the tasks that have not started. On threads it then waits for the others,
 * which may refer to the caller's variables. The pool and an input that was no temporary must
 * outlast it.
 */
template <class T, class Element = detail::stored<T>> class map_range
{
  public:
    class iterator
    {
      public:
        using iterator_category = std::input_iterator_tag;
        using value_type = Element;
        using difference_type = std::ptrdiff_t;
        using pointer = Element *;
        using reference = Element &;

        iterator() = default;

        reference operator*() const
        {
            return *range_->current_;
        }

        pointer operator->() const
        {
            return std::addressof(**this);
        }

        iterator &operator++()
        {
            range_->advance();
            return *this;
        }

        /** Gives the element that it has left, so that `*it++` works. */
        std::optional<Element> operator++(int)
        {
            std::optional<Element> left = std::move(range_->current_);
            range_->advance();
            return left;
        }

        bool operator==(const iterator &other) const noexcept
        {
            return is_at_end() == other.is_at_end();
        }

        bool operator!=(const iterator &other) const noexcept
        {
            return !(*this == other);
        }

      private:
        friend map_range;

        explicit iterator(map_range *range) noexcept : range_(range)
        {
        }

        bool is_at_end() const noexcept
        {
            return !range_ || !range_->current_;
        }

        map_range *range_ = nullptr;
    };

    explicit map_range(detail::started_map<T> map) noexcept : map_(std::move(map))
    {
    }

    /** Where the last pass has stopped. After an item has thrown, that is the next item. */
    iterator begin()
    {
        if (!current_)
            advance();
        return iterator(this);
    }

    iterator end() noexcept
    {
        return iterator();
    }

  private:
    void advance()
    {
        current_.reset();
        std::size_t index;
        covey_future *next = map_.source->next(index);
        if (!next)
            return;
        future<T> result = detail::future_access::make<T>(next, map_.decode);
        if constexpr (std::is_same_v<Element, completed<T>>)
            current_.emplace(completed<T>{index, std::move(result)});
        else
            current_.emplace(detail::take_result<T>(next, map_.decode));
    }

    detail::started_map<T> map_;
    std::optional<Element> current_;
};

} // namespace covey

#endif

/* Part of <covey.hpp>: telling which types hold an address, and so cannot go to another process. */
#ifndef COVEY_CPP_ADDRESSES_HPP
#define COVEY_CPP_ADDRESSES_HPP

#include <array>
#include <cstddef>
#include <functional>
#include <iterator>
#include <optional>
#include <system_error>
#include <type_traits>
#include <utility>
#include <variant>

namespace covey::detail
{

template <class, template <class> class Expression, class T> inline constexpr bool compiles = false;
template <template <class> class Expression, class T>
inline constexpr bool compiles<std::void_t<Expression<T>>, Expression, T> = true;

/* Whether Expression<T> names a type. */
template <template <class> class Expression, class T>
inline constexpr bool has = compiles<void, Expression, T>;

template <class T> using begin_call = decltype(std::declval<T &>().begin());
template <class T> using iterator_category = typename std::iterator_traits<T>::iterator_category;
template <class T> using empty_braces = decltype(T{});

template <class T> struct holds_address;

/*
 * C++17 cannot list the members of a struct. But if it is an aggregate, it can be initialized from
 * objects that convert to anything, one for each member. If that is noexcept with any_member and
 * not with portable_member, some member holds an address.
 */
struct any_member {
    template <class T> operator T() const noexcept;
};

struct portable_member {
    template <class T> operator T() const noexcept(!holds_address<T>::value);
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion" // a member such as std::optional converts in two ways
#pragma GCC diagnostic ignored "-Wmissing-braces"

template <class T, class Indices, class = void> inline constexpr bool takes_members = false;
template <class T, std::size_t... Index>
inline constexpr bool takes_members<T, std::index_sequence<Index...>,
                                    std::void_t<decltype(T{(void(Index), any_member{})...})>> =
    true;

template <class T, std::size_t... Index>
constexpr bool member_holds_address(std::index_sequence<Index...>)
{
    return noexcept(T{(void(Index), any_member{})...}) &&
           !noexcept(T{(void(Index), portable_member{})...});
}

#pragma GCC diagnostic pop

/* Each element of a built-in array counts as a member, and compiling takes time for each. */
inline constexpr std::size_t most_members = 512;
inline constexpr std::size_t most_required_members = 32;

/* A search for the number of members, which is at least Known and below Known + 2 * Step. */
template <class T, std::size_t Known = 0, std::size_t Step = 1, bool Rising = true>
constexpr std::size_t count_members()
{
    if constexpr (Step == 0 || Known + Step > most_members)
        return Known;
    else if constexpr (takes_members<T, std::make_index_sequence<Known + Step>>)
        return count_members < T, Known + Step, Rising ? 2 * Step : Step / 2, Rising > ();
    else
        return count_members<T, Known, Step / 2, false>();
}

/* A member that has no default constructor needs an initializer, as do all before it. */
template <class T, std::size_t Least = 0> constexpr bool find_address_in_members()
{
    if constexpr (takes_members<T, std::make_index_sequence<Least>>)
        return member_holds_address<T>(std::make_index_sequence<count_members<T, Least>()>());
    else if constexpr (Least < most_required_members)
        return find_address_in_members<T, Least + 1>();
    else
        return false;
}

template <class T> constexpr bool find_address()
{
    if constexpr (!std::is_class_v<T> || std::is_empty_v<T>)
        return std::is_pointer_v<T> || std::is_member_function_pointer_v<T>;
    else if constexpr (std::is_aggregate_v<T>) // a reference needs an initializer and bars
                                               // assignment
        return find_address_in_members<T>() ||
               (!has<empty_braces, T> && !std::is_move_assignable_v<T>);
    else // a view, an iterator, or what cannot be assigned since it has captures or a reference
        return has<begin_call, T> || has<iterator_category, T> || !std::is_move_assignable_v<T>;
}

/* For a trivially copyable type. It cannot see into a union, or a class with a constructor. */
template <class T> struct holds_address : std::bool_constant<find_address<T>()> {
};
template <class T> struct holds_address<const T> : holds_address<T> {
};
template <class T> struct holds_address<std::reference_wrapper<T>> : std::true_type {
};
template <> struct holds_address<std::error_code> : std::true_type {
};
template <> struct holds_address<std::error_condition> : std::true_type {
};
template <class T> struct holds_address<std::optional<T>> : holds_address<T> {
};
template <class T, std::size_t Size> struct holds_address<std::array<T, Size>> : holds_address<T> {
};
template <class... T>
struct holds_address<std::variant<T...>> : std::disjunction<holds_address<T>...> {
};

} // namespace covey::detail

#endif

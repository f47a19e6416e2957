/*
 * Part of <covey.hpp>: callables in a form that means the same in a worker process.
 *
 * A callable without captures needs no bytes, since its type says what to run. A function pointer
 * travels as an offset into a module: the program or a shared library. The engine finds the module
 * that submits, since the task's C function is in it. Any other module is named by its build id.
 */
#ifndef COVEY_CPP_FUNCTIONS_HPP
#define COVEY_CPP_FUNCTIONS_HPP

#include <covey/cpp/codec.hpp>

#include <cstdint>
#include <link.h>

namespace covey::detail
{

/* "This module" is only right if each module has its own copy of this code and of its callers. */
#pragma GCC visibility push(hidden)

struct code_location {
    std::uint64_t build_id; // its first bytes, or 0 for this module
    std::uintptr_t offset;  // from the module's base, or from origin_of_this_module()
};

/* Calls `matches` on each loaded module until it returns true, and returns whether it has. */
template <class Matches> bool find_module(Matches matches) noexcept
{
    auto call = [](dl_phdr_info *module, std::size_t, void *context) {
        return (*static_cast<Matches *>(context))(*module) ? 1 : 0;
    };
    return dl_iterate_phdr(call, &matches) != 0;
}

struct segment {
    bool contains(std::uintptr_t address) const noexcept
    {
        return address - start < size;
    }

    std::uintptr_t start;
    std::uintptr_t size;
};

/* Gives an empty segment if the address is not in the module. */
inline segment segment_at(const dl_phdr_info &module, std::uintptr_t address) noexcept
{
    for (int i = 0; i < module.dlpi_phnum; i++) {
        const auto &header = module.dlpi_phdr[i];
        segment each{module.dlpi_addr + header.p_vaddr, header.p_memsz};
        if (header.p_type == PT_LOAD && each.contains(address))
            return each;
    }
    return {0, 0};
}

/* Gives the first bytes of the build id, or 0 if the module has none. */
inline std::uint64_t build_id_of(const dl_phdr_info &module) noexcept
{
    for (int i = 0; i < module.dlpi_phnum; i++) {
        const auto &header = module.dlpi_phdr[i];
        const char *notes = reinterpret_cast<const char *>(module.dlpi_addr + header.p_vaddr);
        auto align = [&](std::size_t offset) {
            std::size_t unit = header.p_align == 8 ? 8 : 4;
            return (offset + unit - 1) / unit * unit;
        };
        for (std::size_t at = 0;
             header.p_type == PT_NOTE && at + sizeof(ElfW(Nhdr)) <= header.p_memsz;) {
            auto note = load<ElfW(Nhdr)>(notes + at);
            std::size_t name = at + sizeof note;
            std::size_t description = align(name + note.n_namesz);
            if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 &&
                std::memcmp(notes + name, "GNU", 4) == 0 && note.n_descsz >= sizeof(std::uint64_t))
                return load<std::uint64_t>(notes + description);
            at = align(description + note.n_descsz);
        }
    }
    return 0;
}

inline std::uintptr_t origin_of_this_module() noexcept
{
    return reinterpret_cast<std::uintptr_t>(&segment_at);
}

inline code_location locate(std::uintptr_t address)
{
    static const segment own_code = [] {
        segment found{};
        find_module([&](const dl_phdr_info &module) {
            found = segment_at(module, origin_of_this_module());
            return found.size > 0;
        });
        return found;
    }();
    if (own_code.contains(address))
        return {0, address - origin_of_this_module()};

    code_location location{};
    find_module([&](const dl_phdr_info &module) {
        bool is_here = segment_at(module, address).size > 0;
        if (is_here)
            location = {build_id_of(module), address - module.dlpi_addr};
        return is_here;
    });
    if (location.build_id == 0)
        throw error(COVEY_EINVAL, "a worker process cannot find a function that is null, or in "
                                  "another library that has no build id: call it from a lambda");
    return location;
}

inline std::uintptr_t address_of(code_location location)
{
    std::uintptr_t base = origin_of_this_module();
    auto is_named = [&](const dl_phdr_info &module) {
        base = module.dlpi_addr;
        return build_id_of(module) == location.build_id;
    };
    if (location.build_id != 0 && !find_module(is_named))
        throw error(COVEY_ENOTFOUND, "the worker lacks the library of the task's function: link "
                                     "that to the program, or load it in the pool's init");
    return base + location.offset;
}

template <class F> struct portable_callable {
    static constexpr bool is_pointer = std::is_pointer_v<F>;

    static auto of([[maybe_unused]] const F &callable)
    {
        static_assert(is_pointer || (std::is_empty_v<F> && is_bytewise<F>),
                      "covey: a process_pool takes only a function or a callable without captures, "
                      "since a worker has none of the caller's memory: pass the data as arguments");
        if constexpr (is_pointer)
            return portable_callable{locate(reinterpret_cast<std::uintptr_t>(callable))};
        else
            return portable_callable{};
    }

    F get() const
    {
        if constexpr (is_pointer) {
            return reinterpret_cast<F>(address_of(location));
        } else {
            const unsigned char nothing[sizeof(F)] = {};
            return load<F>(nothing);
        }
    }

    /* Only a pointer takes room in a message. */
    void write([[maybe_unused]] writer &out) const noexcept
    {
        if constexpr (is_pointer)
            out.write(location);
    }

    static F read([[maybe_unused]] reader &in)
    {
        return portable_callable{is_pointer ? in.read<code_location>() : code_location{}}.get();
    }

    code_location location;
};

#pragma GCC visibility pop

} // namespace covey::detail

#endif

// Makes an evgpu_module_desc's parts from kernels and variables. The text that evgpu-compile
// appends to the user's file calls on these.
#ifndef EVGPU_EMULATOR_MODULE_HPP
#define EVGPU_EMULATOR_MODULE_HPP

#include <evgpu/evgpu.h>

#include <initializer_list>
#include <type_traits>
#include <utility>

#include "fibers.hpp"
#include "variables.hpp"

namespace evgpu_emulator
{
// The 16-bit floats have this member.
template <class T> constexpr auto number_kind(int) -> decltype(+T::_evgpu_kind)
{
    return T::_evgpu_kind;
}

template <class T> constexpr uint32_t number_kind(...)
{
    if constexpr (std::is_enum<T>::value)
        return number_kind<std::underlying_type_t<T>>(0);
    if (std::is_floating_point<T>::value)
        return EVGPU_PARAM_FLOAT;
    if (std::is_integral<T>::value)
        return std::is_signed<T>::value ? EVGPU_PARAM_SIGNED : EVGPU_PARAM_UNSIGNED;
    return 0;
}

template <class T> constexpr evgpu_param param_of()
{
    using Target = std::remove_pointer_t<T>;

    static_assert(!std::is_reference<T>::value, "a kernel's parameter cannot be a reference");
    if (!std::is_pointer<T>::value)
        return {sizeof(T), EVGPU_ARG_VALUE | number_kind<T>(0)};
    if (std::is_const<Target>::value || std::is_function<Target>::value)
        return {sizeof(T), EVGPU_ARG_READ};
    return {sizeof(T), EVGPU_ARG_READ | EVGPU_ARG_WRITE};
}

// A value's bytes may be aligned less than its type, and the type may have no default constructor.
template <class T> static inline T load(void *arg)
{
    if constexpr (std::is_pointer<T>::value) {
        return (T)arg;
    } else {
        alignas(T) unsigned char bytes[sizeof(T)];

        memcpy(bytes, arg, sizeof bytes);
        return *(T *)bytes;
    }
}

__attribute__((noinline, unused)) static int run_block(const evgpu_grid *grid,
                                                       const uint32_t index[3], void *const *args,
                                                       bool (*run_threads)(void *const *, uint3))
{
    sigjmp_buf on_fault;

    gridDim = {grid->blocks[0], grid->blocks[1], grid->blocks[2]};
    blockDim = {grid->threads[0], grid->threads[1], grid->threads[2]};
    blockIdx = {index[0], index[1], index[2]};
    block.run_threads = run_threads;
    block.args = args;
    block.shared_bytes = grid->shared_bytes;
    block.on_fault = &on_fault;
    block.finish = block.abandon = nullptr;
    on_fiber = false;
    if (sigsetjmp(on_fault, 0)) {
        recover_from_fault();
        return 1;
    }
    if (grid->shared_bytes > MAX_DYNAMIC_SHARED)
        fault("%u shared bytes; the limit is %zu", grid->shared_bytes, MAX_DYNAMIC_SHARED);
    if (block.dynamic_shared)
        note_usable(block.dynamic_shared, grid->shared_bytes, MAX_DYNAMIC_SHARED);
    if (run_threads(args, {0, 0, 0}))
        block.finish();
    return 0;
}

template <class T, size_t count> struct Array {
    T each[count];
};

template <auto kernel, class Type = decltype(kernel)> struct Kernel;

template <auto kernel, class... Types> struct Kernel<kernel, void (*)(Types...)> {
    static constexpr auto address = kernel;
    static constexpr Array<evgpu_param, sizeof...(Types) + 1> params = {{param_of<Types>()..., {}}};

    // The list ends with a 0.
    static constexpr bool takes(std::initializer_list<uint32_t> sizes)
    {
        bool same = sizes.size() == sizeof...(Types) + 1;

        for (size_t i = 0; same && i < sizes.size(); i++)
            same = sizes.begin()[i] == params.each[i].size;
        return same;
    }

    // The arguments are read once for all threads.
    static bool loop(uint3 first, Types... values)
    {
        const unsigned width = blockDim.x, height = blockDim.y, depth = blockDim.z;

        waited = false;
        for (unsigned x = first.x, y = first.y, z = first.z; z < depth; y = 0, z++)
            for (; y < height; x = 0, y++)
                for (; x < width; x++) {
                    threadIdx = {x, y, z};
                    kernel(values...);
                    if (waited)
                        return true;
                }
        return false;
    }

    template <size_t... I>
    static bool unpack([[maybe_unused]] void *const *args, uint3 first, std::index_sequence<I...>)
    {
        return loop(first, load<Types>(args[I])...);
    }

    __attribute__((flatten)) static bool run_threads(void *const *args, uint3 first)
    {
        return unpack(args, first, std::index_sequence_for<Types...>());
    }

    static int cpu(const evgpu_grid *grid, const uint32_t index[3], void *const *args)
    {
        return run_block(grid, index, args, run_threads);
    }
};

// The first argument of __launch_bounds__.
constexpr uint32_t max_threads(long long threads = 0, long long = 0, long long = 0)
{
    return (uint32_t)threads;
}

static inline const char *take_fault()
{
    bool faulted = block.faulted;

    block.faulted = false;
    return faulted ? block.fault : nullptr;
}

// `variables` ends with one that has no name.
template <const Variable *variables> constexpr evgpu_cpu_runtime runtime()
{
    using Own = Instances<variables>;

    if (Own::size() == 0)
        return {take_fault, Own::find, nullptr, nullptr, nullptr, nullptr};
    return {take_fault, Own::find, Own::create, Own::destroy, Own::enter, Own::leave};
}
} // namespace evgpu_emulator

#endif

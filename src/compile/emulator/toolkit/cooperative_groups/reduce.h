/* Stands in for the toolkit's header of this name. Floats are combined in a GPU's order. */
#ifndef _COOPERATIVE_GROUPS_REDUCE_H
#define _COOPERATIVE_GROUPS_REDUCE_H

#include "../cooperative_groups.h"

namespace cooperative_groups
{
#define EVGPU_COMBINER(name, result)                  \
    template <class _Value> struct name {             \
        _Value operator()(_Value _x, _Value _y) const \
        {                                             \
            return result;                            \
        }                                             \
    };
EVGPU_COMBINER(plus, _x + _y)
EVGPU_COMBINER(less, _y < _x ? _y : _x)
EVGPU_COMBINER(greater, _x < _y ? _y : _x)
EVGPU_COMBINER(bit_and, (_x & _y))
EVGPU_COMBINER(bit_or, _x | _y)
EVGPU_COMBINER(bit_xor, _x ^ _y)

template <class _Tile, class _Value, class _Combine>
static inline auto reduce(const _Tile &_tile, _Value _value, _Combine &&_combine)
{
    decltype(_combine(_value, _value)) _result = _value;

    for (unsigned _gap = _tile.size() / 2; _gap; _gap /= 2)
        _result = _combine(_result, _tile.shfl_xor(_result, (int)_gap));
    return _result;
}
} // namespace cooperative_groups

#endif

/* Stands in for the toolkit's header of this name. */
#ifndef _COOPERATIVE_GROUPS_SCAN_H
#define _COOPERATIVE_GROUPS_SCAN_H

#include "reduce.h"

namespace cooperative_groups
{
template <class _Tile, class _Value, class _Combine = plus<_Value>>
static inline auto inclusive_scan(const _Tile &_tile, _Value _value, _Combine &&_combine = {})
{
    decltype(_combine(_value, _value)) _result = _value;

    for (unsigned _gap = 1; _gap < _tile.size(); _gap *= 2) {
        auto _earlier = _tile.shfl_up(_result, _gap);

        if (_gap <= _tile.thread_rank())
            _result = _combine(_result, _earlier);
    }
    return _result;
}

template <class _Tile, class _Value, class _Combine = plus<_Value>>
static inline auto exclusive_scan(const _Tile &_tile, _Value _value, _Combine &&_combine = {})
{
    auto _result = _tile.shfl_up(inclusive_scan(_tile, _value, _combine), 1);

    return _tile.thread_rank() ? _result : decltype(_result){};
}
} // namespace cooperative_groups

#endif

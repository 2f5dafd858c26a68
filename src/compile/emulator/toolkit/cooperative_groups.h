/* Stands in for the toolkit's header of this name: a block, tiles of up to a warp, and the indices
 * of the grid. What is declared and not defined takes the CPU form from a kernel that calls it. */
#ifndef _COOPERATIVE_GROUPS_H_
#define _COOPERATIVE_GROUPS_H_

/* Names begin with an underscore, since the user's macros are in force here. */
namespace cooperative_groups
{
/* As on a GPU, a group's threads meet even if they wait at different places. */
static constexpr evgpu_emulator::Site _site = {"0 cooperative_groups.h"};

class thread_group
{
  protected:
    unsigned _size; /* of a tile; 0 for the block */

    unsigned _first_lane() const
    {
        return evgpu_emulator::thread_number() % 32 & -_size;
    }
    unsigned _mask() const
    {
        return ~0U >> (32 - _size) << _first_lane();
    }

  public:
    explicit thread_group(unsigned _tile_size) : _size(_tile_size)
    {
    }

    unsigned long long num_threads() const
    {
        return _size ? _size : blockDim.x * blockDim.y * blockDim.z;
    }

    unsigned long long thread_rank() const
    {
        return evgpu_emulator::thread_number() & (_size - 1);
    }
    unsigned long long size() const
    {
        return num_threads();
    }
    void sync() const
    {
        _size ? _site.syncwarp(_mask()) : _site.syncthreads();
    }
};

struct thread_block : thread_group {
    thread_block() : thread_group(0)
    {
    }

    static void sync()
    {
        _site.syncthreads();
    }
    static unsigned thread_rank()
    {
        return evgpu_emulator::thread_number();
    }
    static unsigned num_threads()
    {
        return blockDim.x * blockDim.y * blockDim.z;
    }
    static unsigned size()
    {
        return num_threads();
    }
    static dim3 group_index()
    {
        return {blockIdx.x, blockIdx.y, blockIdx.z};
    }
    static dim3 thread_index()
    {
        return {threadIdx.x, threadIdx.y, threadIdx.z};
    }
    static dim3 dim_threads()
    {
        return {blockDim.x, blockDim.y, blockDim.z};
    }
    static dim3 group_dim()
    {
        return dim_threads();
    }
};

struct grid_group {
    void sync() const;

    static unsigned long long num_blocks()
    {
        return 1ULL * gridDim.x * gridDim.y * gridDim.z;
    }
    static unsigned long long num_threads()
    {
        return num_blocks() * thread_block::size();
    }
    static unsigned long long size()
    {
        return num_threads();
    }
    static dim3 block_index()
    {
        return thread_block::group_index();
    }
    static dim3 dim_blocks()
    {
        return {gridDim.x, gridDim.y, gridDim.z};
    }
    static dim3 group_dim()
    {
        return dim_blocks();
    }

    static unsigned long long block_rank()
    {
        return (1ULL * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    }

    static unsigned long long thread_rank()
    {
        return block_rank() * thread_block::size() + thread_block::thread_rank();
    }
};

/* A value of any size goes between lanes in words of 8 bytes. */
#define EVGPU_TILE_SHUFFLE(name, Operand)                                      \
    template <class _Value> _Value name(_Value _value, Operand _operand) const \
    {                                                                          \
        uint64_t _words[(sizeof _value + 7) / 8] = {};                         \
                                                                               \
        memcpy(_words, (const void *)&_value, sizeof _value);                  \
        for (uint64_t & _word : _words)                                        \
            _word = _site.name##_sync(_mask(), _word, _operand, (int)_Size);   \
        memcpy((void *)&_value, _words, sizeof _value);                        \
        return _value;                                                         \
    }

template <unsigned _Size, class _Parent = void> class thread_block_tile;

template <unsigned _Size> class thread_block_tile<_Size, void> : public thread_group
{
    unsigned _parent_rank, _parent_size; /* this thread's rank there */

  public:
    template <class _Parent,
              class = std::enable_if_t<std::is_base_of<thread_group, _Parent>::value>>
    thread_block_tile(const _Parent &_parent, int)
        : thread_group(_Size), _parent_rank((unsigned)_parent.thread_rank()),
          _parent_size((unsigned)_parent.size())
    {
    }

    static constexpr unsigned num_threads()
    {
        return _Size;
    }
    static constexpr unsigned size()
    {
        return _Size;
    }
    static unsigned thread_rank()
    {
        return evgpu_emulator::thread_number() % _Size;
    }
    unsigned meta_group_rank() const
    {
        return _parent_rank / _Size;
    }
    unsigned meta_group_size() const
    {
        return (_parent_size + _Size - 1) / _Size;
    }

    EVGPU_TILE_SHUFFLE(shfl, int)
    EVGPU_TILE_SHUFFLE(shfl_up, unsigned)
    EVGPU_TILE_SHUFFLE(shfl_down, unsigned)
    EVGPU_TILE_SHUFFLE(shfl_xor, int)

    int any(int _holds) const
    {
        return _site.any_sync(_mask(), _holds);
    }
    int all(int _holds) const
    {
        return _site.all_sync(_mask(), _holds);
    }
    unsigned ballot(int _holds) const
    {
        return _site.ballot_sync(_mask(), _holds) >> _first_lane();
    }

    template <class _Value> unsigned match_any(_Value _value) const
    {
        return _site.match_any_sync(_mask(), _value) >> _first_lane();
    }

    template <class _Value> unsigned match_all(_Value _value, int &_same) const
    {
        return _site.match_all_sync(_mask(), _value, &_same) >> _first_lane();
    }
};

template <unsigned _Size, class _Parent> class thread_block_tile : public thread_block_tile<_Size>
{
  public:
    using thread_block_tile<_Size>::thread_block_tile;
};

void _wide_tile();

template <unsigned _Size, class _Parent>
static inline thread_block_tile<_Size, _Parent> tiled_partition(const _Parent &_parent)
{
    if constexpr (_Size > 32)
        _wide_tile();
    return {_parent, 0};
}

static inline thread_group tiled_partition(const thread_group &, unsigned _size)
{
    if (_size < 1 || _size > 32 || _size & (_size - 1))
        evgpu_emulator::fault("tiled_partition() is given a size of %u", _size);
    return thread_group(_size);
}

static inline thread_block this_thread_block()
{
    return {};
}
static inline grid_group this_grid()
{
    return {};
}
static inline thread_block_tile<1> this_thread()
{
    return {thread_block(), 0};
}

template <class _Group> static inline void sync(const _Group &_group)
{
    _group.sync();
}
template <class _Group> static inline void synchronize(const _Group &_group)
{
    _group.sync();
}
template <class _Group> static inline auto group_size(const _Group &_group)
{
    return _group.size();
}

template <class _Group> static inline auto thread_rank(const _Group &_group)
{
    return _group.thread_rank();
}
} // namespace cooperative_groups

#endif

/* evgpu for C++20: owning handles, callables as steps, exceptions, and co_await.
 *
 * The rules of <evgpu/evgpu.h> hold. Each object converts to its C pointer, so whatever has no
 * member here is the C call: evgpu_copy(chain, x, input). Objects are used and destroyed on the
 * loop, in any order. Only a stop may be requested from any thread.
 *
 * Include <asio.hpp> or <boost/asio.hpp> first to get attach() and async_wait() too.
 * The namespace is evg, because C++ does not let it share a name with struct evgpu. */
#ifndef EVGPU_EVGPU_HPP
#define EVGPU_EVGPU_HPP

#include <evgpu/batch.h>
#include <evgpu/cuda_interop.h>
#include <evgpu/evgpu.h>
#include <evgpu/libevent.h>

#include <chrono>
#include <coroutine>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stdexcept>
#include <stop_token>
#include <type_traits>
#include <utility>
#include <vector>

namespace evg
{

/* A failed call or operation. what() is the sentence of evgpu_last_error(). */
class error : public std::runtime_error
{
  public:
    error(int status, const char *sentence) : std::runtime_error(sentence), status_(status)
    {
    }
    int status() const noexcept
    {
        return status_;
    }

  private:
    int status_;
};

/* The status of a chain whose step threw, where the exception itself cannot go: in a C callback,
 * or from a graph's step. The sentence has its what(). */
inline constexpr int step_threw = -20001;

/* A timeout. Any std::chrono::duration converts to it; one below 0 has run out already. */
using duration = std::chrono::duration<double, std::micro>;
inline constexpr duration forever = duration::max();

namespace detail
{

/* What everything made from a handle knows of it. It expires when evgpu_free() begins. */
class link
{
  public:
    link() = default;
    explicit link(const std::shared_ptr<evgpu> &gpu) noexcept : life_(gpu), gpu_(gpu.get())
    {
    }
    bool alive() const noexcept
    {
        return !life_.expired();
    }
    evgpu *gpu() const
    {
        if (!alive())
            throw error(EVGPU_ECLOSED, "the handle has been freed, or there is none");
        return gpu_;
    }
    template <class Result> Result check(Result result) const
    {
        if (result < 0)
            throw error(static_cast<int>(result), evgpu_last_error(gpu()));
        return result;
    }

  private:
    std::weak_ptr<evgpu> life_;
    evgpu *gpu_ = nullptr;
};

/* Owns something that evgpu_free() frees if it is left, and is null from then on. */
template <class T, void (*free_it)(T *)> class child
{
  public:
    child() = default;
    child(link owner, T *object) noexcept : object_(object, deleter{std::move(owner)})
    {
    }
    operator T *() const noexcept
    {
        return object_.get_deleter().owner.alive() ? object_.get() : nullptr;
    }

  private:
    struct deleter {
        link owner;
        void operator()(T *object) const noexcept
        {
            if (owner.alive())
                free_it(object);
        }
    };
    std::unique_ptr<T, deleter> object_;
};

struct canceller {
    evgpu *gpu;
    evgpu_id id;
    /* Any thread. If there is no memory for the request, the work runs to its end. */
    void operator()() const noexcept
    {
        evgpu_request_cancel(gpu, id);
    }
};

/* An id's state. It owns itself until done, so the operation may be destroyed before that. */
struct pending {
    std::shared_ptr<pending> self;
    evgpu *gpu = nullptr;
    evgpu_id id = 0;
    void *item = nullptr; /* a batcher's */
    std::stop_token stop;
    std::optional<std::stop_callback<canceller>> on_stop;
    std::function<void()> resume;
    std::exception_ptr failure;
    std::mutex lock;           /* for the next: a cancelled item's batch runs on */
    std::exception_ptr thrown; /* the thread of a step writes it */

    void note_thrown() noexcept
    {
        std::lock_guard guard(lock);

        if (!thrown)
            thrown = std::current_exception();
    }

    std::exception_ptr explain(int status) noexcept
    try {
        if (!status && !stop.stop_requested())
            return nullptr;
        if (!status) /* the stop came after the work had ended, but before done */
            return std::make_exception_ptr(error(EVGPU_ECANCELED, evgpu_strerror(EVGPU_ECANCELED)));

        std::lock_guard guard(lock);

        if (thrown && status != EVGPU_ECANCELED && status != EVGPU_ETIMEDOUT)
            return thrown;
        return std::make_exception_ptr(error(status, evgpu_last_error(gpu)));
    } catch (...) {
        return std::current_exception();
    }

    static void done(int status, void *arg) noexcept
    {
        auto state = std::move(static_cast<pending *>(arg)->self);

        /* This waits for a canceller that another thread is in, so the handle outlives that. */
        state->on_stop.reset();
        state->failure = state->explain(status);
        if (state->resume)
            std::exchange(state->resume, nullptr)();
    }
};

/* What the callables of one chain share. The loop fills it in before the chain is submitted. */
struct steps {
    std::vector<std::shared_ptr<pending>> awaiters;
    std::stop_token stop;
    std::mutex running;     /* held by a callable that runs off the loop */
    bool abandoned = false; /* under running: the operation has been destroyed */

    /* A callable may take the arguments of its C form, or none. */
    template <class F, class... Args> static int invoke(F &fn, Args... args)
    {
        if constexpr (!std::is_invocable_v<F &, Args...>) {
            static_assert(std::is_invocable_v<F &>, "a step takes its C form's arguments, or none");
            return invoke(fn);
        } else if constexpr (std::is_void_v<std::invoke_result_t<F &, Args...>>) {
            fn(args...);
            return 0;
        } else {
            static_assert(!std::is_same_v<std::invoke_result_t<F &, Args...>, bool>,
                          "a step returns nothing, or a status that is 0 for success");
            return static_cast<int>(fn(args...));
        }
    }

    int fail(const char *why) noexcept
    {
        for (const auto &awaiter : awaiters)
            awaiter->note_thrown();
        return evgpu_fail(step_threw, why);
    }

    template <class F, class... Args> int run(F &fn, Args... args) noexcept
    try {
        if (stop.stop_requested()) /* the cancel is on its way */
            return evgpu_fail(EVGPU_ECANCELED, "a stop was requested");
        return invoke(fn, args...);
    } catch (const std::exception &exception) {
        return fail(exception.what());
    } catch (...) {
        return fail("it threw an exception");
    }

    template <class F, class... Args> int run_off_loop(F &fn, Args... args) noexcept
    {
        std::lock_guard guard(running);

        return abandoned ? EVGPU_ECANCELED : run(fn, args...);
    }
};

/* A list of a chain's callables, which its first one owns. */
struct kept {
    std::unique_ptr<kept> next;

    virtual ~kept()
    {
        while (next) /* not by recursion, since a chain may be long */
            next = std::move(next->next);
    }
};

template <class Host, class Cuda> struct callables final : kept {
    std::shared_ptr<steps> shared;
    Host host;
    Cuda cuda;

    callables(std::shared_ptr<steps> of_chain, Host &&host_form, Cuda &&cuda_form)
        : shared(std::move(of_chain)), host(std::move(host_form)), cuda(std::move(cuda_form))
    {
    }
    static int on_loop(void *const *args, void *arg) noexcept
    {
        auto &self = *static_cast<callables *>(arg);

        return self.shared->run(self.host, args);
    }
    static int off_loop(void *const *args, void *arg) noexcept
    {
        auto &self = *static_cast<callables *>(arg);

        return self.shared->run_off_loop(self.host, args);
    }
    static int on_stream(CUstream_st *stream, void *const *args, void *arg) noexcept
    {
        auto &self = *static_cast<callables *>(arg);

        return self.shared->run_off_loop(self.cuda, stream, args);
    }
};

template <class Handler> struct asio_wait;

} // namespace detail

/* Work that has begun: a chain, an item or a wait for room. co_await resumes on the loop, inside
 * the work's done, or at once if that has been. It throws what a step threw, or else an error.
 *
 * Each function that makes one takes a stop token and a timeout. It throws if the work is refused,
 * and with EVGPU_ECANCELED if the stop has been requested already; nothing has begun then.
 *
 * Destroying it, as with a suspended coroutine, cancels the work and resumes nobody. That blocks
 * while one of the chain's callables runs off the loop, since those may refer to the coroutine. */
class [[nodiscard("destroying an operation cancels it")]] operation
{
  public:
    operation(operation &&) noexcept = default;
    operation &operator=(operation other) noexcept
    {
        state_.swap(other.state_);
        steps_.swap(other.steps_);
        return *this;
    }
    ~operation()
    {
        if (!state_ || !state_->self)
            return;
        state_->resume = nullptr;
        /* A forked child gets EVGPU_ECLOSED, and has none of the threads that may hold the lock. */
        if (evgpu_cancel(state_->gpu, state_->id) != EVGPU_ECLOSED && steps_) {
            std::lock_guard guard(steps_->running);

            steps_->abandoned = true;
        }
    }

    evgpu_id id() const noexcept
    {
        return state_ ? state_->id : 0;
    }

    bool await_ready() const
    {
        if (!state_ || state_->resume)
            throw error(EVGPU_EINVAL, "the operation has been moved from, or is being awaited");
        return !state_->self;
    }
    void await_suspend(std::coroutine_handle<> coroutine) const noexcept
    {
        state_->resume = [coroutine] { coroutine.resume(); };
    }
    void await_resume() const
    {
        if (state_->failure)
            std::rethrow_exception(state_->failure);
    }

  private:
    friend class handle;
    friend class device;
    friend class chain;
    template <class Item> friend class batcher;
    template <class Handler> friend struct detail::asio_wait;

    template <class Start>
    operation(const detail::link &owner, std::stop_token stop, duration timeout, Start &&start,
              std::shared_ptr<detail::steps> steps = nullptr)
        : state_(std::make_shared<detail::pending>()), steps_(std::move(steps))
    {
        constexpr duration longest(1e18);
        auto &state = *state_;

        state.gpu = owner.gpu();
        state.stop = std::move(stop);
        if (state.stop.stop_requested())
            throw error(EVGPU_ECANCELED, "a stop was requested before the work began");
        if (steps_) {
            steps_->awaiters.push_back(state_);
            steps_->stop = state.stop;
        }
        state.id = owner.check(start(&detail::pending::done, static_cast<void *>(&state)));
        state.self = state_;
        if (timeout < longest)
            evgpu_set_timeout(state.gpu, state.id,
                              timeout.count() > 0 ? static_cast<uint64_t>(timeout.count()) : 0);
        state.on_stop.emplace(state.stop, detail::canceller{state.gpu, state.id});
    }

    std::shared_ptr<detail::pending> state_;
    std::shared_ptr<detail::steps> steps_;
};

/* A reference to a buffer. A copy is one more. */
class buffer
{
  public:
    buffer() = default;
    /* Takes over the caller's reference. */
    explicit buffer(evgpu_buf *buf) noexcept : buf_(buf)
    {
    }
    buffer(const buffer &other) noexcept : buf_(evgpu_buf_ref(other.buf_))
    {
    }
    buffer(buffer &&other) noexcept : buf_(std::exchange(other.buf_, nullptr))
    {
    }
    buffer &operator=(buffer other) noexcept
    {
        std::swap(buf_, other.buf_);
        return *this;
    }
    ~buffer()
    {
        evgpu_buf_unref(buf_);
    }
    operator evgpu_buf *() const noexcept
    {
        return buf_;
    }

    /* A host buffer's bytes, as whole elements. Any thread. */
    template <class T> std::span<T> as() const
    {
        static_assert(std::is_trivially_copyable_v<T>);
        void *data = evgpu_buf_data(buf_);
        size_t size = evgpu_buf_size(buf_);

        if (!data && size)
            throw error(EVGPU_EINVAL, "the buffer has no host bytes: copy it to a host buffer");
        if (reinterpret_cast<uintptr_t>(data) % alignof(T))
            throw error(EVGPU_EINVAL, "the buffer's bytes are not aligned for that type");
        return {static_cast<T *>(data), size / sizeof(T)};
    }

  private:
    evgpu_buf *buf_ = nullptr;
};

using stream = detail::child<evgpu_stream, evgpu_stream_free>;
using module = detail::child<evgpu_module, evgpu_module_free>;
using graph = detail::child<evgpu_graph, evgpu_graph_free>;

/* Names a device, which its handle owns. Null once that has been freed. */
class device
{
  public:
    device() = default;
    operator evgpu_device *() const noexcept
    {
        return owner_.alive() ? dev_ : nullptr;
    }

    buffer alloc(unsigned flags, size_t size) const
    {
        evgpu_buf *buf;

        owner_.check(evgpu_buf_new(*this, flags, size, &buf));
        return buffer(buf);
    }
    /* Takes a container, such as a vector or a string, and destroys it on the loop once the last
     * reference has gone and the device has let go. One of const elements is read-only. */
    template <class Container>
    buffer wrap(Container &&container, unsigned flags = EVGPU_BUF_HOST) const
    {
        static_assert(!std::is_reference_v<Container>, "std::move() it, or lend it as a std::span");
        auto owned = std::make_unique<Container>(std::forward<Container>(container));
        std::span elements(*owned);
        using element = typename decltype(elements)::element_type;

        static_assert(std::is_trivially_copyable_v<element>);
        if (std::is_const_v<element>)
            flags |= EVGPU_BUF_READONLY;
        return adopt(std::move(owned), flags,
                     const_cast<std::remove_const_t<element> *>(elements.data()),
                     elements.size_bytes());
    }
    /* These two block. */
    evg::module load(const evgpu_module_desc &desc) const
    {
        evgpu_module *loaded;

        owner_.check(evgpu_module_load(*this, &desc, &loaded));
        return {owner_, loaded};
    }
    stream new_stream(int priority = 0) const
    {
        evgpu_stream *made;

        owner_.check(evgpu_stream_new(*this, priority, &made));
        return {owner_, made};
    }

    /* Await it at once: the room is there until the coroutine next suspends. */
    operation room(uint64_t device_bytes, uint64_t host_bytes, std::stop_token stop = {},
                   duration timeout = forever) const
    {
        return {owner_, std::move(stop), timeout, [&](evgpu_cb done, void *arg) {
                    return evgpu_when_room(dev_, device_bytes, host_bytes, done, arg);
                }};
    }

  private:
    friend class handle;
    friend class chain;
    template <class Item> friend class batcher;

    device(detail::link owner, evgpu_device *dev) noexcept : owner_(std::move(owner)), dev_(dev)
    {
    }
    /* A wrap whose release destroys object. */
    template <class T>
    buffer adopt(std::unique_ptr<T> object, unsigned flags, void *memory, size_t size) const
    {
        auto destroy = [](int, void *arg) noexcept { delete static_cast<T *>(arg); };
        evgpu_buf *buf;

        owner_.check(evgpu_buf_wrap(*this, flags, memory, size, destroy, object.get(), &buf));
        static_cast<void>(object.release());
        return buffer(buf);
    }

    detail::link owner_;
    evgpu_device *dev_ = nullptr;
};

/* Owns a struct evgpu. In every option struct here, size is filled in for you. */
class handle
{
  public:
    explicit handle(evgpu_opts opts = {})
    {
        evgpu *gpu;

        opts.size = sizeof opts;
        if (int status = evgpu_new(&opts, &gpu))
            throw error(status, evgpu_last_error(nullptr));
        gpu_.reset(gpu, evgpu_free);
    }
    handle(handle &&) noexcept = default;
    handle &operator=(handle &&) noexcept = default;
    ~handle()
    {
        reset(); /* so that the coroutines which that resumes find this null */
    }
    operator evgpu *() const noexcept
    {
        return gpu_.get();
    }

    /* evgpu_free(): whoever awaits gets EVGPU_ECANCELED, and new work EVGPU_ECLOSED. */
    void reset() noexcept
    {
        gpu_.reset();
    }
    /* Returns a C call's result, or throws if that is below 0. */
    template <class Result> Result check(Result result) const
    {
        return detail::link(gpu_).check(result);
    }
    /* Blocks. */
    device open(const char *name = nullptr, evgpu_device_opts opts = {}) const
    {
        evgpu_device *dev;

        opts.size = sizeof opts;
        check(evgpu_device_open(*this, name, &opts, &dev));
        return {detail::link(gpu_), dev};
    }
    /* For any other C call that gives an id: begin(done, arg) makes it, and returns its result. */
    template <class Begin>
    operation start(Begin &&begin, std::stop_token stop = {}, duration timeout = forever) const
    {
        return {detail::link(gpu_), std::move(stop), timeout, begin};
    }

  private:
    std::shared_ptr<evgpu> gpu_; /* the only owner */
};

/* A step's arguments: {EVGPU_IN(x), EVGPU_VALUE(n)}, an array or a vector. Only a parameter. */
struct arg_list : std::span<const evgpu_arg> {
    using span::span;
    arg_list() = default;
    arg_list(std::initializer_list<evgpu_arg> list) noexcept : span(list.begin(), list.size())
    {
    }
};

/* Owns a chain until it is submitted or recorded.
 *
 * A callable is moved or copied, and destroyed on the loop once the device has let go of its chain.
 * It takes the arguments of its C form but the last, or none. It returns nothing or a status. */
class chain
{
  public:
    explicit chain(const device &dev) : dev_(dev), chain_(evgpu_chain_new(dev))
    {
        if (!chain_)
            dev.owner_.check(+EVGPU_ENOMEM);
    }
    operator evgpu_chain *() const noexcept
    {
        return chain_.get();
    }

    /* Valid while the chain or any copy of the result has it. Throws if there is no room. */
    buffer scratch(unsigned flags, size_t size)
    {
        if (evgpu_buf *buf = evgpu_scratch(building(), flags, size))
            return buffer(evgpu_buf_ref(buf));
        /* The chain keeps its status for the submit. This throws the same one, unless the mistake
         * was an earlier step's: then the caller has a buffer to use until the submit throws. */
        mistaken_ = true;
        return dev_.alloc(flags, size);
    }

    void launch(evgpu_kernel *kernel, const evgpu_grid &grid, arg_list args)
    {
        evgpu_launch(building(), kernel, &grid, args.data(), args.size());
    }
    template <class F> void call(arg_list args, F fn)
    {
        add(args, EVGPU_BUF_HOST, std::move(fn), nullptr, [&](arg_list all, auto *step) {
            evgpu_call(*this, all.data(), all.size(), step->on_loop, step);
        });
    }
    template <class F> void offload(arg_list args, F fn)
    {
        add(args, EVGPU_BUF_HOST, std::move(fn), nullptr, [&](arg_list all, auto *step) {
            evgpu_offload(*this, all.data(), all.size(), step->off_loop, step);
        });
    }
    /* Either form may be nullptr. */
    template <class Cuda, class Cpu> void enqueue(arg_list args, Cuda cuda, Cpu cpu)
    {
        add(args, EVGPU_BUF_DEVICE, std::move(cpu), std::move(cuda), [&](arg_list all, auto *step) {
            evgpu_cuda_fn cuda_form = nullptr;
            evgpu_host_fn cpu_form = nullptr;

            if constexpr (!std::is_null_pointer_v<Cuda>)
                cuda_form = step->on_stream;
            if constexpr (!std::is_null_pointer_v<Cpu>)
                cpu_form = step->off_loop;
            evgpu_enqueue(*this, all.data(), all.size(), cuda_form, cpu_form, step);
        });
    }

    /* These three consume the chain, even if they throw. */
    operation submit(std::stop_token stop = {}, duration timeout = forever)
    {
        building();

        chain taken = std::move(*this);
        auto begin = [&](evgpu_cb done, void *arg) {
            return evgpu_submit(taken.release(), done, arg);
        };

        return {taken.dev_.owner_, std::move(stop), timeout, begin, std::move(taken.steps_)};
    }
    graph record()
    {
        evgpu_graph *recorded;

        building();
        dev_.owner_.check(evgpu_graph_new(release(), &recorded));
        return {dev_.owner_, recorded};
    }
    /* For a C call that consumes it: evgpu_submit(chain.release(), nullptr, nullptr). */
    [[nodiscard]] evgpu_chain *release() noexcept
    {
        steps_.reset();
        on_host_ = on_device_ = {};
        return chain_.release();
    }

  private:
    template <class Item> friend class batcher;

    evgpu_chain *building() const
    {
        if (!chain_)
            throw error(EVGPU_EINVAL, "the chain has been submitted, recorded or moved from");
        return chain_.get();
    }

    struct keeper {
        buffer owner;
        detail::kept *first = nullptr;
    };

    /* An empty buffer owns the callables, and their steps have it as a hidden argument. So they
     * last as long as the library needs them, whether the chain runs, is refused, or is a batch or
     * a graph. place is where that kind of step may have a buffer. */
    template <class Host, class Cuda, class Add>
    void add(arg_list args, unsigned place, Host host, Cuda cuda, Add add_step)
    {
        building();
        dev_.owner_.gpu();
        if (!steps_)
            steps_ = std::make_shared<detail::steps>();

        keeper &keeps = place == EVGPU_BUF_HOST ? on_host_ : on_device_;
        std::vector<evgpu_arg> all;
        auto made = std::make_unique<detail::callables<Host, Cuda>>(steps_, std::move(host),
                                                                    std::move(cuda));
        auto *step = made.get();

        if (keeps.owner) {
            made->next = std::move(keeps.first->next);
            keeps.first->next = std::move(made);
        } else {
            keeps = {dev_.adopt(std::move(made), place, nullptr, 0), step};
        }
        all.reserve(args.size() + 1);
        all.assign(args.begin(), args.end());
        all.push_back(EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_HIDDEN, keeps.owner, 0, 0));
        add_step(all, step);
    }

    struct deleter {
        void operator()(evgpu_chain *unsubmitted) const noexcept
        {
            evgpu_chain_free(unsubmitted);
        }
    };
    device dev_;
    std::unique_ptr<evgpu_chain, deleter> chain_;
    std::shared_ptr<detail::steps> steps_;
    keeper on_host_, on_device_;
    bool mistaken_ = false;
};

/* Owns a batcher whose items are Items. Destroying it is evgpu_batcher_free(). */
template <class Item> class batcher
{
  public:
    /* build(chain &, std::span<Item *const>, const evgpu_batch &) adds a batch's steps to a new
     * chain on dev, or assigns it another device's. What build or a step throws, each item gets. */
    template <class Build>
    batcher(const device &dev, Build build, evgpu_batcher_opts opts = {}) : owner_(dev.owner_)
    {
        auto state = std::make_shared<builder<Build>>(dev, std::move(build));
        evgpu_batcher *made;

        opts.size = sizeof opts;
        owner_.check(evgpu_batcher_new(owner_.gpu(), &opts, state->run, state.get(), &made));
        builder_ = std::move(state);
        batcher_ = {owner_, made};
    }
    operator evgpu_batcher *() const noexcept
    {
        return batcher_;
    }

    /* Borrows item until the operation has ended or is destroyed. Its batch may outlast that, so
     * steps reach an item's data only through buffers. */
    operation add(Item &item, std::stop_token stop = {}, duration timeout = forever,
                  evgpu_item_opts opts = {}) const
    {
        if (owner_.alive() && !batcher_)
            throw error(EVGPU_EINVAL, "the batcher has been moved from");
        opts.size = sizeof opts;
        return {owner_, std::move(stop), timeout, [&](evgpu_cb done, void *arg) {
                    static_cast<detail::pending *>(arg)->item =
                        const_cast<std::remove_const_t<Item> *>(std::addressof(item));
                    return evgpu_batcher_add(batcher_, &opts, done, arg);
                }};
    }

  private:
    template <class Build> struct builder : std::enable_shared_from_this<builder<Build>> {
        device dev;
        Build build;

        builder(device on, Build fn) : dev(std::move(on)), build(std::move(fn))
        {
        }
        static evgpu_chain *run(const evgpu_batch *batch, void *arg) noexcept
        {
            /* Held, since build may destroy the batcher. */
            auto self = static_cast<builder *>(arg)->weak_from_this().lock();
            std::span<void *const> states(batch->items, batch->count);
            std::optional<chain> built;

            try {
                std::vector<Item *> items;

                items.reserve(states.size());
                for (void *state : states)
                    items.push_back(
                        static_cast<Item *>(static_cast<detail::pending *>(state)->item));
                self->build(built.emplace(self->dev), std::span<Item *const>(items), *batch);
                built->building();
                if (built->steps_)
                    for (void *state : states)
                        built->steps_->awaiters.push_back(
                            static_cast<detail::pending *>(state)->self);
                return built->release();
            } catch (...) {
                for (void *state : states)
                    static_cast<detail::pending *>(state)->note_thrown();
                /* The batcher has to see a lack of room, to hold back its next batch. */
                return built && built->mistaken_ ? built->release() : nullptr;
            }
        }
    };

    detail::link owner_;
    std::shared_ptr<void> builder_;
    detail::child<evgpu_batcher, evgpu_batcher_free> batcher_;
};

/* These C calls would take what an object here owns. */
void evgpu_free(const handle &) = delete;
void evgpu_buf_unref(const buffer &) = delete;
void evgpu_chain_free(const chain &) = delete;
void evgpu_submit(const chain &, evgpu_cb, void *) = delete;
void evgpu_graph_new(const chain &, evgpu_graph **) = delete;
template <class Item> void evgpu_batcher_free(const batcher<Item> &) = delete;
/* And this one would give build something that is no item. */
template <class Item>
void evgpu_batcher_add(const batcher<Item> &, const evgpu_item_opts *, evgpu_cb, void *) = delete;
namespace detail
{
void evgpu_stream_free(const stream &) = delete;
void evgpu_module_free(const evg::module &) = delete;
void evgpu_graph_free(const graph &) = delete;
} // namespace detail

} // namespace evg
#endif

/* ---- Asio 1.19 or later, or Boost 1.77 ---- */
#if !defined(EVGPU_ASIO_) && (defined(ASIO_HPP) && ASIO_VERSION >= 101900 || \
                              defined(BOOST_ASIO_HPP) && BOOST_ASIO_VERSION >= 102000)
#ifdef ASIO_HPP
#define EVGPU_ASIO_ ::asio
#else
#define EVGPU_ASIO_ ::boost::asio
#endif

namespace evg
{
namespace detail
{

namespace net = EVGPU_ASIO_;

struct asio_attachment : std::enable_shared_from_this<asio_attachment> {
    evgpu *gpu = nullptr; /* null once it is closed */
    net::posix::stream_descriptor descriptor;
    std::shared_ptr<asio_attachment> self; /* the state hook's reference */

    explicit asio_attachment(const net::any_io_executor &executor) : descriptor(executor)
    {
    }
    void watch()
    {
        descriptor.async_wait(descriptor.wait_read, [held = shared_from_this()](auto) {
            if (held->gpu)
                evgpu_dispatch(held->gpu);
            if (held->gpu)
                held->watch();
        });
    }
    static void on_state(int state, void *arg) noexcept
    {
        if (state != EVGPU_STATE_CLOSED)
            return;

        auto held = std::move(static_cast<asio_attachment *>(arg)->self);

        held->gpu = nullptr;
        held->descriptor.release(); /* the handle closes it */
    }
};

template <class Handler> struct asio_wait {
    using executor = net::associated_executor_t<Handler>;
    static_assert(!std::is_same_v<executor, net::system_executor>,
                  "give the handler the loop's executor, with bind_executor()");

    operation work;
    net::executor_work_guard<executor> guard;
    Handler handler;
    /* A cancellation slot may fire on another thread than the loop's, as a stop may. */
    std::optional<std::stop_callback<canceller>> on_slot;

    asio_wait(operation started, Handler given)
        : work(std::move(started)), guard(net::get_associated_executor(given)),
          handler(std::move(given))
    {
    }
    auto completion()
    {
        return [handler = std::move(handler), failure = work.state_->failure]() mutable {
            net::get_associated_cancellation_slot(handler).clear();
            std::move(handler)(failure);
        };
    }
    /* Inside done, which no exception may leave: a handler's comes out of run(), as any does. */
    void finish() noexcept
    try {
        on_slot.reset();
        net::dispatch(guard.get_executor(), completion());
    } catch (...) {
        net::post(guard.get_executor(),
                  [thrown = std::current_exception()] { std::rethrow_exception(thrown); });
    }
    static void start(operation work, Handler handler)
    {
        bool ended = work.await_ready();
        auto wait = std::make_shared<asio_wait>(std::move(work), std::move(handler));
        auto slot = net::get_associated_cancellation_slot(wait->handler);
        pending &state = *wait->work.state_;

        if (ended) {
            net::post(wait->guard.get_executor(), wait->completion());
            return;
        }
        if (slot.is_connected()) {
            std::stop_source source;

            wait->on_slot.emplace(source.get_token(), canceller{state.gpu, state.id});
            /* Not for a total cancellation, which asks that nothing has happened. */
            slot.assign([source](net::cancellation_type type) mutable {
                if (!!(type & (net::cancellation_type::terminal | net::cancellation_type::partial)))
                    source.request_stop();
            });
        }
        state.resume = [wait] { wait->finish(); };
    }
};

} // namespace detail

/* Makes executor the handle's loop: an io_context that one thread runs, or a strand. Like an
 * acceptor, the handle keeps it running until the handle is freed, which has to come before the
 * io_context is destroyed. It takes the state hook. */
inline void attach(const handle &gpu, const detail::net::any_io_executor &executor)
{
    auto attachment = std::make_shared<detail::asio_attachment>(executor);

    gpu.check(evgpu_on_state(gpu, attachment->on_state, attachment.get()));
    try {
        attachment->descriptor.assign(evgpu_fd(gpu));
        attachment->watch();
    } catch (...) {
        evgpu_on_state(gpu, nullptr, nullptr);
        attachment->descriptor.release();
        throw;
    }
    attachment->gpu = gpu;
    attachment->self = attachment;
}

/* An operation as one of Asio's, whose handler takes a std::exception_ptr. asio::awaitable needs
 * this: co_await evg::async_wait(chain.submit(), asio::use_awaitable). Start it on the loop. */
template <class Token> auto async_wait(operation work, Token &&token)
{
    auto initiate = [](auto handler, operation started) {
        detail::asio_wait<decltype(handler)>::start(std::move(started), std::move(handler));
    };

    return detail::net::async_initiate<Token, void(std::exception_ptr)>(std::move(initiate), token,
                                                                        std::move(work));
}

} // namespace evg
#endif

// A module's __device__ and __constant__ variables. On a GPU each load of a module has its own.
// Here the kernels know one address for each, so the loads take turns: the variables hold the
// values of one load, and the others' are set aside. Any thread.
#ifndef EVGPU_EMULATOR_VARIABLES_HPP
#define EVGPU_EMULATOR_VARIABLES_HPP

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include <type_traits>

namespace evgpu_emulator
{
struct Variable {
    const char *name;
    const volatile void *address;
    size_t size;
    bool writable; // by a kernel
};

template <class T> constexpr Variable variable(const char *name, T &object, bool constant)
{
    return {name, &object, sizeof object, !constant && !std::is_const<T>::value};
}

template <const Variable *variables> struct Instances {
    static inline pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // guards the rest
    static inline pthread_cond_t turn_ended = PTHREAD_COND_INITIALIZER;
    static inline char *initial;  // the initial values, while any instance exists
    static inline char *resident; // whose values the variables hold
    static inline size_t instances, launches;
    static inline unsigned long tickets, served; // launches enter in the order that they came

    static constexpr size_t size()
    {
        size_t total = 0;

        for (const Variable *each = variables; each->name; each++)
            total += each->writable ? each->size : 0;
        return total;
    }

    static void *find(const char *name, size_t *size)
    {
        for (const Variable *each = variables; each->name; each++)
            if (!strcmp(each->name, name)) {
                *size = each->size;
                return const_cast<void *>(each->address);
            }
        return nullptr;
    }

    // Sets the present values aside in `save`, and takes those of `restore`. Either may be null.
    static void exchange(char *save, const char *restore)
    {
        size_t offset = 0;

        for (const Variable *each = variables; each->name; each++) {
            if (!each->writable)
                continue;
            if (save)
                memcpy(save + offset, const_cast<void *>(each->address), each->size);
            if (restore)
                memcpy(const_cast<void *>(each->address), restore + offset, each->size);
            offset += each->size;
        }
    }

    static void *create()
    {
        void *instance = nullptr;

        pthread_mutex_lock(&lock);
        if (!initial && (initial = (char *)malloc(size())))
            exchange(initial, nullptr);
        if (initial && (instance = malloc(size()))) {
            memcpy(instance, initial, size());
            instances++;
        }
        if (instances == 0) {
            free(initial);
            initial = nullptr;
        }
        pthread_mutex_unlock(&lock);
        return instance;
    }

    static void destroy(void *instance)
    {
        pthread_mutex_lock(&lock);
        if (resident == instance)
            resident = nullptr;
        if (--instances == 0) {
            exchange(nullptr, initial);
            free(initial);
            initial = nullptr;
        }
        pthread_mutex_unlock(&lock);
        free(instance);
    }

    static void enter(void *instance)
    {
        pthread_mutex_lock(&lock);
        for (unsigned long ticket = tickets++;
             ticket != served || (launches && resident != instance);)
            pthread_cond_wait(&turn_ended, &lock);
        if (resident != instance)
            exchange(resident, (char *)instance);
        resident = (char *)instance;
        launches++;
        served++;
        pthread_cond_broadcast(&turn_ended);
        pthread_mutex_unlock(&lock);
    }

    static void leave(void *)
    {
        pthread_mutex_lock(&lock);
        if (--launches == 0)
            pthread_cond_broadcast(&turn_ended);
        pthread_mutex_unlock(&lock);
    }
};
} // namespace evgpu_emulator

#endif

SUBDIRS = . compile

include $(top_srcdir)/build-aux/compile-once.mk

lib_LTLIBRARIES = libevgpu.la

evgpuincludedir = $(includedir)/evgpu
evgpuinclude_HEADERS = \
	../include/evgpu/cuda_interop.h ../include/evgpu/evgpu.h ../include/evgpu/libevent.h

AM_CPPFLAGS = -I$(top_srcdir)/include $(LIBEVENT_CFLAGS)
AM_CFLAGS = $(WARN_CFLAGS) -fvisibility=hidden
EXTRA_DIST = libevgpu.map

libevgpu_la_LIBADD = $(LIBEVENT_LIBS) $(DL_LIBS)
# nodelete: a thread that a lost device's driver never woke may still return into this code.
libevgpu_la_LDFLAGS = -version-info 0:0:0 -Wl,--version-script=$(srcdir)/libevgpu.map \
	-Wl,-z,nodelete -Wl,-Bsymbolic-functions
EXTRA_libevgpu_la_DEPENDENCIES = libevgpu.map

libevgpu_la_SOURCES = \
	base/cell_heap.c base/cell_heap.h \
	base/base.h base/cells.c base/cells.h base/clock.h base/doorbell.c base/doorbell.h base/fork.c \
	base/fork.h base/ids.c base/ids.h base/line.h base/list.h base/machine.c base/machine.h \
	base/mailbox.h base/segments.c base/segments.h base/poison.h base/eventcount.c base/eventcount.h \
	base/spin.c base/spin.h base/status.c base/status.h base/thread.c base/thread.h \
	base/trace.c base/trace.h base/tree.c base/tree.h base/workers.c base/workers.h \
	backend/backend.h backend/registry.c backend/tuning.h backend/cpu/cpu.c backend/cpu/cpu.h \
	backend/cpu/launch.c backend/cpu/module.c \
	exec/engine.c exec/engine.h exec/exec.h exec/issue.c exec/marker.c exec/submitter.c exec/polling.c \
	exec/task.c exec/task.h exec/waiter.c exec/watchdog.c \
	memory/arena.c memory/arena.h memory/pages.c memory/pages.h \
	memory/device_pools.c memory/device_pools.h memory/idle.c memory/idle.h memory/siblings.c \
	memory/siblings.h memory/slab_set.c memory/slab_set.h \
	memory/pool.c memory/pool.h memory/ranges.c \
	memory/ranges.h memory/slab.c memory/slab.h memory/staging.c memory/staging.h \
	sched/accept.c sched/advance.c sched/buffer.c sched/buffer.h sched/chain.c sched/chain.h \
	sched/deliver.c sched/host_step.c sched/handle.c sched/handle.h sched/loss.c sched/module.c \
	sched/module.h sched/op.c sched/order.c sched/place.c sched/retire.c sched/stream.c \
	sched/stream.h sched/timeout.c sched/waiters.c \
	api/api.h api/buffer.c api/chain.c api/copy.c api/device.c api/dispatch.c api/handle.c \
	api/launch.c api/module.c api/step.c \
	interop/cuda.c interop/evbuffer.c interop/libevent.c

if HAVE_CUDA
AM_CPPFLAGS += $(CUDA_CPPFLAGS)
libevgpu_la_SOURCES += \
	backend/cuda/codes.c backend/cuda/codes.h backend/cuda/context.c backend/cuda/context.h \
	backend/cuda/copy.c backend/cuda/copy.h backend/cuda/cuda.c backend/cuda/driver.c \
	backend/cuda/driver.h backend/cuda/graph.c backend/cuda/graph.h backend/cuda/image.c \
	backend/cuda/image.h backend/cuda/module.c backend/cuda/module.h backend/cuda/params.h
else
libevgpu_la_SOURCES += backend/cuda/absent.c
endif

if HAVE_OPENCL
AM_CPPFLAGS += $(OPENCL_CPPFLAGS)
libevgpu_la_SOURCES += \
	backend/opencl/codes.c backend/opencl/codes.h backend/opencl/context.h backend/opencl/copy.c \
	backend/opencl/copy.h backend/opencl/device.c backend/opencl/loader.c backend/opencl/loader.h \
	backend/opencl/memory.c backend/opencl/memory.h backend/opencl/module.c \
	backend/opencl/module.h backend/opencl/queue.c backend/opencl/queue.h
else
libevgpu_la_SOURCES += backend/opencl/absent.c
endif

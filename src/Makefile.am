SUBDIRS = . compile

include $(top_srcdir)/build-aux/compile-once.mk

lib_LTLIBRARIES = libevgpu.la

evgpuincludedir = $(includedir)/evgpu
evgpuinclude_HEADERS = \
	../include/evgpu/batch.h ../include/evgpu/bench.h ../include/evgpu/cuda_interop.h \
	../include/evgpu/evgpu.h ../include/evgpu/evgpu.hpp ../include/evgpu/libevent.h

AM_CPPFLAGS = -I$(top_srcdir)/include $(LIBEVENT_CFLAGS)
AM_CFLAGS = $(WARN_CFLAGS) -fvisibility=hidden
EXTRA_DIST = libevgpu.map

libevgpu_la_LIBADD = $(LIBEVENT_LIBS) $(DL_LIBS)
# nodelete: a thread that a lost device's driver never woke may still return into this code.
libevgpu_la_LDFLAGS = -version-info 2:0:2 -Wl,--version-script=$(srcdir)/libevgpu.map \
	-Wl,-z,nodelete -Wl,-Bsymbolic-functions
EXTRA_libevgpu_la_DEPENDENCIES = libevgpu.map

libevgpu_la_SOURCES = \
	base/base.h base/cell_heap.c base/cell_heap.h base/cells.c base/cells.h base/clock.h \
	base/doorbell.c base/doorbell.h base/estimate.c base/estimate.h base/eventcount.c \
	base/eventcount.h base/fork.c base/fork.h base/ids.c base/ids.h base/line.h base/list.h \
	base/machine.c base/machine.h base/mailbox.h base/nvtx.c base/nvtx.h base/poison.h \
	base/segments.c base/segments.h base/sized.c base/sized.h base/spin.c base/spin.h \
	base/status.c base/status.h base/thread.c base/thread.h base/trace.c base/trace.h \
	base/tree.c base/tree.h base/workers.c base/workers.h \
	backend/backend.c backend/backend.h backend/registry.c backend/registry.h backend/tuning.h \
	backend/cpu/cpu.c backend/cpu/device.h backend/cpu/launch.c backend/cpu/launch.h \
	backend/cpu/module.c backend/cpu/module.h \
	exec/command.c exec/command.h exec/engine.c exec/engine.h exec/engine_loss.c \
	exec/engine_loss.h exec/submitter.c exec/submitter.h exec/sync.c exec/sync.h exec/task.c \
	exec/task.h exec/timeline.h \
	exec/async/async_engine.c exec/async/async_engine.h exec/async/feed.c exec/async/feed.h \
	exec/async/foreign.c exec/async/foreign.h exec/async/marker.c exec/async/marker.h \
	exec/async/waiter.c exec/async/waiter.h exec/async/watchdog.c exec/async/watchdog.h \
	memory/arena.c memory/arena.h memory/device_pools.c memory/device_pools.h memory/dirt.c \
	memory/dirt.h memory/idle_slabs.c memory/idle_slabs.h memory/limits.c memory/limits.h \
	memory/pages.c memory/pages.h memory/pool.c memory/pool.h memory/ranges.c memory/ranges.h \
	memory/siblings.c memory/siblings.h memory/slab.c memory/slab.h memory/slab_set.c \
	memory/slab_set.h memory/wash.c memory/wash.h \
	transfer/cut.c transfer/cut.h transfer/flow.c transfer/flow.h transfer/move.c \
	transfer/move.h transfer/pacer.c transfer/pacer.h transfer/staging.c transfer/staging.h \
	transfer/stalls.c transfer/stalls.h \
	loop/loop.c loop/loop.h loop/op.c loop/op.h loop/timeout.c loop/timeout.h loop/when_idle.c \
	loop/when_idle.h \
	object/buffer.c object/buffer.h object/device.h object/device_loss.c object/device_loss.h \
	object/graph.c object/graph.h object/group.c object/group.h object/handle.c object/handle.h \
	object/module.c object/module.h object/room.c object/room.h object/share.c object/share.h \
	object/stream.c object/stream.h object/wraps.c object/wraps.h \
	sched/advance.c sched/advance.h sched/barrier.c sched/barrier.h sched/chain.c sched/chain.h \
	sched/collect.c sched/collect.h sched/deliver.c sched/deliver.h sched/failure.c \
	sched/failure.h sched/hand_over.c sched/hand_over.h sched/order.c sched/order.h \
	sched/overload.c sched/overload.h sched/park.c sched/park.h sched/place.c sched/place.h \
	sched/rescue.c sched/rescue.h sched/retire.c sched/retire.h sched/step.h sched/sweep.c \
	sched/sweep.h \
	steps/accept.c steps/accept.h steps/add.c steps/add.h steps/args.c steps/args.h steps/call.c \
	steps/call_async.c steps/call_async.h steps/clear.c steps/clear.h steps/copy.c steps/copy.h \
	steps/discard.c steps/enqueue.c steps/enqueue.h steps/external.c steps/external.h \
	steps/fill.c steps/fill.h steps/flow_step.c steps/flow_step.h steps/foreign_wait.c \
	steps/foreign_wait.h steps/graph_run.c steps/group_reads.c steps/group_reads.h \
	steps/launch.c steps/offload.c steps/pace.c steps/pace.h steps/record.c steps/report.c \
	steps/slots.c steps/slots.h steps/spans.c steps/spans.h \
	batch/batcher.c batch/batcher.h batch/queue.c batch/queue.h batch/run.c batch/run.h \
	api/buffer_address.c api/buffer_calls.c api/chain_calls.c api/device_calls.c \
	api/device_calls.h api/dispatch.c api/dispatch.h api/handle_calls.c api/hook.c api/hook.h \
	api/module_calls.c api/parts.c api/share_calls.c \
	interop/cuda.c interop/cuda_variable.c interop/evbuffer.c interop/libevent.c

libevgpu_la_SOURCES += backend/cuda/library.h
if HAVE_CUDA_HEADERS
AM_CPPFLAGS += $(CUDA_CPPFLAGS)
libevgpu_la_SOURCES += \
	backend/cuda/capture.c backend/cuda/capture.h \
	backend/cuda/codes.c backend/cuda/codes.h backend/cuda/context.c backend/cuda/context.h \
	backend/cuda/copy.c backend/cuda/copy.h backend/cuda/cuda.c backend/cuda/driver.c \
	backend/cuda/driver.h backend/cuda/graph.c backend/cuda/graph.h backend/cuda/image.c \
	backend/cuda/image.h backend/cuda/launch.c backend/cuda/launch.h backend/cuda/module.c \
	backend/cuda/module.h backend/cuda/params.h
else
libevgpu_la_SOURCES += backend/cuda/absent.c
endif

if HAVE_OPENCL
AM_CPPFLAGS += $(OPENCL_CPPFLAGS)
libevgpu_la_SOURCES += \
	backend/opencl/codes.c backend/opencl/codes.h backend/opencl/context.h backend/opencl/copy.c \
	backend/opencl/copy.h backend/opencl/device.c backend/opencl/launch.c \
	backend/opencl/launch.h backend/opencl/loader.c backend/opencl/loader.h \
	backend/opencl/memory.c backend/opencl/memory.h backend/opencl/module.c \
	backend/opencl/module.h backend/opencl/queue.c backend/opencl/queue.h
else
libevgpu_la_SOURCES += backend/opencl/absent.c
endif

include $(srcdir)/ucx/ucx.mk

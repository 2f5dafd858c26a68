include $(top_srcdir)/build-aux/common.mk
SUBDIRS = . emulator kit python

KERNELS = kernels.cu
kernels_KERNEL_FLAGS = --opencl-shared --cpu=bench_empty=cpu_empty --cpu=bench_count=cpu_count \
	--cpu=bench_mix=cpu_mix --cpu=bench_sleep=cpu_sleep --cpu=bench_layer=cpu_layer
include $(top_srcdir)/build-aux/kernels.mk

AM_CPPFLAGS += -I$(top_srcdir)/tests/standin $(LIBEVENT_HTTP_CFLAGS) $(JANSSON_CFLAGS)

noinst_LTLIBRARIES = libload.la
if HAVE_BENCH
bin_PROGRAMS = evgpu-bench
noinst_LTLIBRARIES += libbench.la
endif

evgpu_bench_SOURCES = main.c
evgpu_bench_LDADD = libbench.la $(EVGPU_LIBS)

# The load generator and its reports, for any program: see measure/program.h.
libload_la_SOURCES = kernels.h \
	measure/errors.c measure/errors.h measure/histogram.c measure/histogram.h \
	measure/loop.c measure/loop.h measure/meter.c measure/meter.h measure/program.h \
	measure/series.c measure/series.h measure/trial.c measure/trial.h \
	device/job.h device/kind.h device/work.c device/work.h peers/catalog.h peers/peer.h \
	workloads/harness.c workloads/workloads.h \
	reports/json.h reports/plot.c reports/plot.h reports/report.c reports/report.h \
	reports/table.c reports/table.h \
	commands/commands.c commands/commands.h commands/goodput.c commands/options.c \
	commands/options.h commands/plan.c commands/plan.h commands/run.c commands/sweep.c
libload_la_LIBADD = -lm

# With that, all but main(), so that the tests can link the tool against a library that makes
# mistakes. Each folder uses only those before it.
libbench_la_SOURCES = \
	measure/interpose.c measure/interpose.h measure/libevent_loop.c \
	measure/stand_in.c measure/stand_in.h \
	device/library.c device/library.h device/runtime.h device/session.c device/session.h \
	peers/batchers.c peers/own_work.c peers/own_work.h \
	peers/evgpu.c peers/host_work.c peers/host_work.h peers/inbox.h peers/long_chain.c \
	peers/threaded_file.c peers/threaded_file.h \
	peers/catalog.c \
	workloads/backlog.c workloads/dispatch.c workloads/http.c \
	workloads/clearing.c workloads/decoding.c workloads/pinned.c \
	workloads/memory.c workloads/order.c workloads/scene.c workloads/scene.h \
	workloads/file.c workloads/lists.c workloads/parts.c workloads/sharing.c workloads/async.c \
	workloads/remote.c workloads/transports.c workloads/wrk.c workloads/wrk.h \
	rows/basics.c rows/batching.c rows/engine.c rows/load.c rows/notation.h rows/rows.h \
	rows/peers.c rows/transfers.c \
	reports/findings.c reports/findings.h reports/jansson.c \
	commands/choice.c commands/choice.h commands/targets.c commands/tool.c
libbench_la_LIBADD = libload.la kernels.module.lo $(LIBEVENT_HTTP_LIBS) $(JANSSON_LIBS) $(DL_LIBS)

EXTRA_DIST += peers/transports.py
AM_CPPFLAGS += -DTRANSPORTS_SCRIPT='"$(srcdir)/peers/transports.py"'
workloads/transports.lo: peers/transports.py

if HAVE_LIBUV
libbench_la_SOURCES += peers/libuv.c
libbench_la_LIBADD += $(LIBUV_LIBS)
AM_CPPFLAGS += $(LIBUV_CFLAGS)
endif

if HAVE_LIBEVENT_PTHREADS
libbench_la_SOURCES += peers/libevent.c
libbench_la_LIBADD += $(LIBEVENT_PTHREADS_LIBS)
endif

if HAVE_STARPU
libbench_la_SOURCES += peers/starpu.c
libbench_la_LIBADD += $(STARPU_LIBS)
AM_CPPFLAGS += $(patsubst -I%,-isystem %,$(STARPU_CFLAGS))
endif

if HAVE_CUDA
libbench_la_SOURCES += device/cuda_driver.c device/cuda_driver.h peers/cuda.c \
	workloads/ahead.c workloads/big_copy.c workloads/break_even.c workloads/library.c \
	workloads/waiting.c
AM_CPPFLAGS += $(CUDA_CPPFLAGS)
endif

if HAVE_OPENCL
libbench_la_SOURCES += peers/opencl.c
AM_CPPFLAGS += $(OPENCL_CPPFLAGS)
endif

include $(top_srcdir)/build-aux/common.mk
SUBDIRS = . emulator

KERNELS = kernels.cu
kernels_KERNEL_FLAGS = --opencl-shared --cpu=bench_empty=cpu_empty --cpu=bench_count=cpu_count \
	--cpu=bench_mix=cpu_mix --cpu=bench_sleep=cpu_sleep
include $(top_srcdir)/build-aux/kernels.mk

AM_CPPFLAGS += -I$(top_srcdir)/tests/standin $(LIBEVENT_HTTP_CFLAGS)

if HAVE_LIBEVENT_HTTP
bin_PROGRAMS = evgpu-bench
noinst_LTLIBRARIES = libbench.la
endif

evgpu_bench_SOURCES = main.c
evgpu_bench_LDADD = libbench.la $(EVGPU_LIBS)

# All but main(), so that the tests can link the tool against a library that makes mistakes.
libbench_la_SOURCES = \
	options.c options.h plan.c plan.h run.c sweep.c targets.c rows.c rows.h \
	series.c series.h report.c report.h output.c output.h plot.c plot.h \
	trial.c trial.h load.c probes.c http.c wrk.c wrk.h \
	loop.c loop.h histogram.c histogram.h meter.c meter.h malloc_count.c stand_in.c stand_in.h \
	work.c work.h kernels.h session.c session.h \
	peer.h peers/table.c peers/evgpu.c peers/ring.c peers/inbox.h peers/runtime.h
libbench_la_LIBADD = kernels.module.lo $(LIBEVENT_HTTP_LIBS) $(DL_LIBS) -lm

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
libbench_la_SOURCES += peers/cuda.c
AM_CPPFLAGS += $(CUDA_CPPFLAGS)
endif

if HAVE_OPENCL
libbench_la_SOURCES += peers/opencl.c
AM_CPPFLAGS += $(OPENCL_CPPFLAGS)
endif

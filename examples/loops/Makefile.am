include $(top_srcdir)/build-aux/common.mk
KERNELS = squares.cu
squares_KERNEL_FLAGS = --opencl-shared
include $(top_srcdir)/build-aux/kernels.mk

AM_LDFLAGS = -no-install
LDADD = squares.module.o $(EVGPU_LIBS) -lm

noinst_PROGRAMS = epoll
epoll_SOURCES = epoll.c jobs.c jobs.h

if HAVE_LIBUV
AM_CPPFLAGS += $(LIBUV_CFLAGS)
noinst_PROGRAMS += libuv
libuv_SOURCES = libuv.c jobs.c jobs.h
libuv_LDADD = $(LDADD) $(LIBUV_LIBS)
endif

# The module again, as squares.so, where Python finds it by name. -rpath makes libtool build a
# shared object although it is never installed.
noinst_LTLIBRARIES = squares.la
squares_la_SOURCES =
squares_la_LIBADD = squares.module.lo -lm
squares_la_LDFLAGS = -module -avoid-version -rpath $(abs_builddir)

EXTRA_DIST += asyncio_loop.py

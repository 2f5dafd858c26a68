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

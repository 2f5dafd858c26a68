# Opens the Makefile.am of every folder that builds programs. Add to these variables with +=.

include $(top_srcdir)/build-aux/compile-once.mk

AM_CPPFLAGS = -I$(top_srcdir)/include -I$(top_srcdir)/examples/common $(LIBEVENT_CFLAGS)
AM_CFLAGS = $(WARN_CFLAGS)
CXX20_FLAGS = -std=c++20 -pthread $(filter-out -Wstrict-prototypes,$(WARN_CFLAGS)) \
	-Wno-missing-field-initializers
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =

LIBEVGPU = $(top_builddir)/src/libevgpu.la
LIBEVGPU_UCX = $(top_builddir)/src/libevgpu-ucx.la
# What a program links. jemalloc is the program's choice, never the library's.
EVGPU_LIBS = $(LIBEVGPU) $(LIBEVENT_LIBS) $(JEMALLOC_LIBS)

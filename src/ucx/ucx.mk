# libevgpu-ucx. Part of ../Makefile.am, so that it is built beside libevgpu.

EXTRA_DIST += ucx/libevgpu-ucx.map

if HAVE_UCX
lib_LTLIBRARIES += libevgpu-ucx.la
pkgconfig_DATA = ucx/evgpu-ucx.pc
evgpuinclude_HEADERS += ../include/evgpu/peer.h
AM_CPPFLAGS += $(UCX_CFLAGS)
endif

libevgpu_ucx_la_LIBADD = libevgpu.la $(UCX_LIBS) $(DL_LIBS)
libevgpu_ucx_la_LDFLAGS = -version-info 0:0:0 -Wl,--version-script=$(srcdir)/ucx/libevgpu-ucx.map \
	-Wl,-z,nodelete
EXTRA_libevgpu_ucx_la_DEPENDENCIES = ucx/libevgpu-ucx.map

# libevgpu hides the functions of base/, so the few that this needs are linked in again.
libevgpu_ucx_la_SOURCES = base/doorbell.c base/thread.c base/tree.c base/workers.c \
	ucx/acceptor.c ucx/acceptor.h ucx/address.c ucx/address.h ucx/connection.c ucx/connection.h \
	ucx/context.c ucx/context.h ucx/control.c ucx/control.h ucx/dial.c ucx/dial.h ucx/ends.c \
	ucx/ends.h ucx/exchange.c ucx/exchange.h ucx/fragment.c ucx/fragment.h ucx/hub.c ucx/hub.h \
	ucx/listener.c ucx/peer.c ucx/protocol.h ucx/steps.c ucx/transfer.c ucx/transfer.h ucx/wire.c \
	ucx/wire.h

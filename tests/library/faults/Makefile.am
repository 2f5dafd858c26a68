include $(top_srcdir)/build-aux/tests.mk

AM_CPPFLAGS += -I$(top_srcdir)/src -I$(top_srcdir)/tests/library $(OPENCL_CPPFLAGS)

WRAPPED = malloc calloc realloc free strdup strndup asprintf __asprintf_chk mmap munmap madvise \
	eventfd open read write pread pwrite poll syscall pthread_create pthread_join pthread_tryjoin_np \
	dlopen evg_cell_heap_take

# The static library, because --wrap works only within one link.
check_PROGRAMS = sweep
sweep_SOURCES = inject.c inject.h opencl.c sweep.c
sweep_LDADD = ../model/libmodel.la $(LIBEVGPU) $(LIBEVENT_LIBS) $(DL_LIBS)
sweep_LDFLAGS = -no-install -static $(WRAPPED:%=-Wl,--wrap=%)

../model/libmodel.la:
	$(MAKE) $(AM_MAKEFLAGS) -C ../model all
	$(MAKE) $(AM_MAKEFLAGS) -C ../model libmodel.la

TESTS = faults.test
TEST_LOG_DRIVER = $(TAP_DRIVER)
AM_TESTS_ENVIRONMENT += export EVGPU_STANDIN_KERNELS='$(abs_top_builddir)/tests/library/model';
EXTRA_DIST += $(TESTS)

WRAPPED_FOR_PEERS = $(WRAPPED) socket bind listen connect accept4 sendmsg recv getifaddrs \
	epoll_create1 epoll_ctl

if HAVE_UCX
check_PROGRAMS += peers
endif
peers_SOURCES = inject.c inject.h opencl.c peers.c ../model/peers.c ../peers/spy.c
peers_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CFLAGS)
peers_LDADD = $(LIBEVGPU_UCX) $(LIBEVGPU) $(LIBEVENT_LIBS) $(DL_LIBS)
peers_LDFLAGS = -no-install -static $(WRAPPED_FOR_PEERS:%=-Wl,--wrap=%)
TESTS += peers.test

include $(top_srcdir)/build-aux/tests.mk
TEST_BODY_CFLAGS = -O0

AM_CPPFLAGS += -I$(top_srcdir)/src $(CRITERION_CFLAGS) $(JANSSON_CFLAGS)
AM_LDFLAGS = -no-install
SRC = $(top_builddir)/src
HARNESS = $(top_builddir)/tests/support/libharness.la

if HAVE_CRITERION
check_PROGRAMS = suite suite-no-jemalloc units
endif

suite_SOURCES = async_calls.c batcher.c bounded.c files.c flows.c graphs.c parts.c spans.c turns.c \
	common.c common.h barriers.c cancel.c copies.c devices.c event_loop.c freeing.c \
	guest.c handle.c host_steps.c insight.c launches.c lifetimes.c loss.c misuse_objects.c \
	misuse_steps.c modules.c ordering.c polling.c pools.c reports.c room.c spoiling.c staging.c \
	streams.c trace.c
suite_SOURCES += attachment.c
suite_SOURCES += enqueue.c groups.c keeping.c reaching.c sharing.c
suite_SOURCES += clearing.c overlaps.c overload.c signatures.c stalls.c starving.c
suite_LDADD = $(HARNESS) $(EVGPU_LIBS) $(JANSSON_LIBS)
suite_DEPENDENCIES = $(HARNESS) $(LIBEVGPU)
if SANITIZER_ADDRESS
# The sanitizer comes first and keeps malloc, so that jemalloc serves only the host pools.
ARENA_LIBS = -Wl,--push-state,--no-as-needed,-ljemalloc,--pop-state
suite_LDADD += $(if $(shell grep 'define HAVE_JEMALLOC' $(top_builddir)/config.h),$(ARENA_LIBS))
endif

suite_no_jemalloc_SOURCES = clearing.c common.c pools.c
suite_no_jemalloc_LDADD = $(HARNESS) $(LIBEVGPU) $(LIBEVENT_LIBS)

# The library hides these functions, so their objects are linked in.
units_SOURCES = unit_base.c unit_ranges.c
units_LDADD = $(HARNESS) $(LIBEVGPU) $(SRC)/base/ids.lo $(SRC)/base/machine.lo \
	$(SRC)/base/spin.lo $(SRC)/base/thread.lo $(SRC)/base/tree.lo $(SRC)/base/workers.lo \
	$(SRC)/base/cell_heap.lo $(SRC)/base/cells.lo $(SRC)/memory/ranges.lo

# These name runs of on-device, not files. The slowest comes first.
TESTS = opencl.run standin.run cpu.run gpu.run standin-no-jemalloc.run cpu-no-jemalloc.run \
	units.run
$(TESTS):
TEST_EXTENSIONS = .run
RUN_LOG_COMPILER = $(srcdir)/on-device

EXTRA_DIST += on-device

include $(top_srcdir)/build-aux/tests.mk
TEST_BODY_CFLAGS = -O0

TESTS = loader.sh runtime.sh other-runtimes.sh
EXTRA_DIST += $(TESTS)

if HAVE_OPENCL
if HAVE_CRITERION
AM_CPPFLAGS += -I$(top_srcdir)/tests/support $(CRITERION_CFLAGS) $(OPENCL_CPPFLAGS) \
	-DLAYER_PATH='"$(abs_builddir)/layer.so"'

check_PROGRAMS = runtime
runtime_SOURCES = layer.h layered.c layered.h test_failures.c test_limits.c test_queues.c \
	test_spans.c
runtime_LDADD = $(top_builddir)/tests/support/libharness.la $(EVGPU_LIBS) $(DL_LIBS)
runtime_LDFLAGS = -no-install -export-dynamic

check_DATA = layer.so more-cores.so
endif
endif

# Not through libtool, which makes no shared object under --disable-shared.
layer.so: layer.c layer.h
	$(AM_V_CC)$(COMPILE) -shared -fPIC -o $@ $(srcdir)/layer.c
more-cores.so: more_cores.c
	$(AM_V_CC)$(COMPILE) -shared -fPIC -o $@ $(srcdir)/more_cores.c
EXTRA_DIST += layer.c more_cores.c
CLEANFILES += layer.so more-cores.so

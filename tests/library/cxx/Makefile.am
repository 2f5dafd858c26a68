include $(top_srcdir)/build-aux/tests.mk

# Asio 1.22 does not see by itself that clang has coroutines.
AM_CPPFLAGS += $(CRITERION_CFLAGS) -DASIO_HAS_CO_AWAIT -DASIO_HAS_STD_COROUTINE
if SANITIZER_THREAD
# gcc warns that the sanitizer does not follow fences.
AM_CPPFLAGS += -DASIO_DISABLE_FENCED_BLOCK
endif
AM_CXXFLAGS = $(CXX20_FLAGS)
# Of the C harness, only the file that adapts Criterion's sandbox is wanted.
AM_LDFLAGS = -no-install -Wl,--undefined=harness_begin
# Optimising them, or describing Asio's types, would take several times as long as all the rest.
%.o: CXXFLAGS += -O0 -g1

if HAVE_CXX_TESTS
check_PROGRAMS = cxx-tests
endif
cxx_tests_SOURCES = asio.cpp awaiting.cpp fixture.hpp owning.cpp
cxx_tests_LDADD = $(top_builddir)/tests/support/libharness.la $(EVGPU_LIBS)

# The manual's block that starts with the line /* asio */.
asio.inc: $(top_srcdir)/docs/cxx.md
	$(AM_V_GEN)sed -n '/^\/\* asio \*\/$$/,/^```$$/{/^```/!p;}' $(top_srcdir)/docs/cxx.md >$@
BUILT_SOURCES += asio.inc
CLEANFILES += asio.inc

# The same program from clang, which only clang.run builds.
cxx-tests-clang: $(cxx_tests_SOURCES) asio.inc $(top_srcdir)/include/evgpu/evgpu.hpp
	$(AM_V_GEN)$(LIBTOOL) --quiet --tag=CXX --mode=link clang++ -I. $(AM_CPPFLAGS) $(AM_CXXFLAGS) \
		$(AM_LDFLAGS) -o $@ $(filter %.cpp,$^) $(cxx_tests_LDADD)
CLEANFILES += cxx-tests-clang

# These name runs of on-device, not files.
TESTS = cpu.run standin.run
if !SANITIZER_ANY
if !COVERAGE
TESTS += clang.run
endif
endif
$(TESTS):
TEST_EXTENSIONS = .run
RUN_LOG_COMPILER = $(srcdir)/on-device

EXTRA_DIST += .clang-tidy on-device

include $(top_srcdir)/build-aux/tests.mk

AM_CPPFLAGS += $(CRITERION_CFLAGS)
TESTS =

if HAVE_CRITERION
check_PROGRAMS = arming
arming_SOURCES = arming.c
arming_LDADD = $(top_builddir)/tests/support/libharness.la $(EVGPU_LIBS)
arming_LDFLAGS = -no-install
TESTS += arming
endif

if HAVE_PYTHON
# That the plants apply does not depend on the build, so only the plain one checks it.
if !SANITIZER_ANY
if !COVERAGE
TESTS += test_mutations.py test_plants.py
endif
endif
TESTS += mutants.test
endif
TEST_EXTENSIONS = .py .test
PY_LOG_COMPILER = $(PYTHON)
TEST_LOG_DRIVER = $(TAP_DRIVER)

EXTRA_DIST += core_plants.py feature_plants.py library.py load_plants.py mutants.py mutants.test \
	mutations.py test_mutations.py test_plants.py
EXTRA_DIST += library_plants.py model_plants.py safety_plants.py

# The long form by itself. PLANTS='NAME ...' picks some; PLANTS='--wide NAME' searches all suites.
.PHONY: mutants
mutants:
	for folder in src tests/standin tests/support; do \
		$(MAKE) $(AM_MAKEFLAGS) -C $(top_builddir)/$$folder || exit; done
	for folder in suite cuda model mutants; do \
		$(MAKE) $(AM_MAKEFLAGS) -C ../$$folder check TESTS= >/dev/null || exit; done
	$(AM_TESTS_ENVIRONMENT) EVGPU_TORTURE=1 $(PYTHON) $(srcdir)/mutants.py $(PLANTS)

clean-local:
	rm -rf copy

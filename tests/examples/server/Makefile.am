include $(top_srcdir)/build-aux/tests.mk

TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(srcdir)/run-test

PYTHON_TESTS = test_pictures.py test_saved_files.py test_refusals.py test_framing.py \
	test_limits.py test_waiting.py test_process.py test_held_device.py test_nginx.py \
	test_demo.py test_soak.py test_app.py
TESTS = $(PYTHON_TESTS)

if HAVE_LIBEVENT_HTTP
check_PROGRAMS = app
if HAVE_CRITERION
if !SANITIZER_THREAD
check_PROGRAMS += turns
TESTS += turns
endif
endif
endif
AM_CPPFLAGS += -I$(top_srcdir)/examples/server $(CRITERION_CFLAGS)
app_LDADD = $(top_builddir)/examples/server/libserver.la $(EVGPU_LIBS)
app_LDFLAGS = -no-install
turns_LDADD = $(top_builddir)/examples/server/libserver.la $(CRITERION_LIBS)
turns_LDFLAGS = -no-install

EXTRA_DIST += $(PYTHON_TESTS) run-test harness.py pictures.py soak.py

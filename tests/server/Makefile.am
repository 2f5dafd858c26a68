include $(top_srcdir)/build-aux/tests.mk

TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(srcdir)/run-test

TESTS = test_pictures.py test_saved_files.py test_refusals.py test_limits.py test_waiting.py \
	test_process.py test_held_device.py test_nginx.py test_demo.py test_soak.py test_app.py

if HAVE_LIBEVENT_HTTP
check_PROGRAMS = app
endif
AM_CPPFLAGS += -I$(top_srcdir)/examples/server
app_LDADD = $(top_builddir)/examples/server/libserver.la $(EVGPU_LIBS)
app_LDFLAGS = -no-install

EXTRA_DIST += $(TESTS) run-test harness.py pictures.py soak.py

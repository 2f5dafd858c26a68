include $(top_srcdir)/build-aux/tests.mk

EXTRA_DIST += goes-red.sh

if SANITIZER_ANY
if HAVE_CRITERION
TESTS = goes-red.sh
check_PROGRAMS = planted
planted_SOURCES = planted.c
planted_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/tests/support $(CRITERION_CFLAGS)
planted_LDADD = $(top_builddir)/tests/support/libharness.la $(EVGPU_LIBS) $(CRITERION_LIBS)
planted_LDFLAGS = -no-install -rdynamic
endif
endif

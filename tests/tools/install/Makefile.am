include $(top_srcdir)/build-aux/tests.mk

if !SANITIZER_ANY
if !COVERAGE
TESTS = tarball.sh clone.sh distcheck.sh packages.sh commands.sh kernels.sh cmake.sh \
	man-pages.sh python.sh
endif
endif

EXTRA_DIST += tarball.sh clone.sh distcheck.sh packages.sh commands.sh common.sh \
	CMakeLists.txt listener.c plugin-host.c kernels.sh app.c cmake.sh man-pages.sh python.sh

ACLOCAL_AMFLAGS = -I m4
SUBDIRS = src man
if HAVE_COMPILE
SUBDIRS += examples bench bindings/python tests
else
check-local:
	@echo 'The tests need python3 and g++: see the summary of configure.' >&2; exit 1
endif

pkgconfig_DATA = evgpu.pc
if HAVE_JEMALLOC
pkgconfig_DATA += evgpu-jemalloc.pc
endif

cmakedir = $(libdir)/cmake/evgpu
dist_cmake_DATA = cmake/evgpu-config.cmake
cmake_DATA = cmake/evgpu-config-version.cmake

EXTRA_DIST = README.md CHANGELOG.md CONTRIBUTING.md docs autogen.sh run .ci/run \
	.clang-format .clang-tidy .flake8 mypy.ini \
	build-aux/count-tests build-aux/lint build-aux/lsan.supp build-aux/packages.sh \
	build-aux/run-test build-aux/test-env.sh build-aux/tsan.supp build-aux/unittest-tap.py

distclean-local:
	rm -rf .cache

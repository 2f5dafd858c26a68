ACLOCAL_AMFLAGS = -I m4
SUBDIRS = src examples bench tests

pkgconfig_DATA = evgpu.pc

EXTRA_DIST = README.md docs autogen.sh run .ci/run .clang-format .clang-tidy .flake8 mypy.ini \
	build-aux/count-tests build-aux/lint build-aux/lsan.supp build-aux/packages.sh \
	build-aux/run-test build-aux/test-env.sh build-aux/unittest-tap.py

distclean-local:
	rm -rf .cache

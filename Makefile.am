AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/src -I$(builddir)/src
AM_CFLAGS = -std=c11 -pthread $(WARNINGS) $(DEPS_CFLAGS) $(CHECK_CFLAGS)
WARNINGS = -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla -Wundef
MCRING_LIBS = libmcring.a $(DEPS_LIBS) -lm

bin_PROGRAMS = mcring
mcring_SOURCES = src/main.c
mcring_LDADD = $(MCRING_LIBS)

# Everything but main(), so that unit tests and fuzzers link the code that ships.
noinst_LIBRARIES = libmcring.a
libmcring_a_SOURCES =

BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =
EXTRA_PROGRAMS =
check_PROGRAMS =
TESTS = $(check_PROGRAMS)

# `make tidy/src/main.c` runs clang-tidy on that file. `make TIDY_DEPTH=225000 ...` has the analyser
# follow as many paths as it would by default, which takes ten times as long.
TIDY_DEPTH = 5000
tidy/%:
	@clang-tidy --quiet $(srcdir)/$* -- $(DEFS) $(AM_CPPFLAGS) $(AM_CFLAGS) -fno-caret-diagnostics \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_DEPTH)

include src/cli/build.am
include src/detect/build.am
include src/daemon/build.am
include src/upgrade/build.am
include src/control/build.am
include src/admin/build.am
include src/dns/build.am
include src/group/build.am
include src/etcd/build.am
include src/plan/build.am
include src/state/build.am
include src/worker/build.am
include src/inspect/build.am
include src/client/build.am
include src/trace/build.am
include src/map/build.am
include src/route/build.am
include src/job/build.am
include src/backend/build.am
include src/placement/build.am
include src/server/build.am
include src/config/build.am
include src/auth/build.am
include src/stats/build.am
include src/protocol/build.am
include src/net/build.am
include src/ring/build.am
include src/base/build.am
include conf/build.am
include docs/build.am
include tests/build.am

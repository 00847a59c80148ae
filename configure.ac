AC_INIT([mcring], [0.3.0])
AC_CONFIG_SRCDIR([src/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

# The request path crosses many small files, and link-time inlining makes it much cheaper.
: "${CFLAGS=-g -O2 -flto=auto}"
AC_PROG_CC
AC_SYS_LARGEFILE
: "${ARFLAGS=cr}"
AC_SUBST([ARFLAGS])
AM_PROG_AR
AC_PROG_RANLIB

PKG_CHECK_MODULES([DEPS],
    [libevent_core >= 2.1 libevent_extra libevent_openssl libxxhash >= 0.8 inih jansson yaml-0.1
     libsodium libmd libmurmurhash zlib libsystemd libcares >= 1.18 libcurl >= 7.87 openssl >= 3.0])
# libhashkit ships no pkg-config file.
AC_CHECK_LIB([hashkit], [libhashkit_digest], [DEPS_LIBS="$DEPS_LIBS -lhashkit"],
    [AC_MSG_ERROR([libhashkit is missing (Debian: libhashkit-dev)])])
PKG_CHECK_MODULES([CHECK], [check], [], [AC_MSG_WARN([`make check' needs the Check library])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

#include "server/observer.h"

const struct observer *observer;

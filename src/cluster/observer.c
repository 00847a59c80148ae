#include "cluster/observer.h"

const struct observer *observer;

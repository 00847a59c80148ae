/*
 * Works out the servers' weights. More weight only adds to a server's points, so the hits rise
 * steadily as each weight nears the true one.
 */
#pragma once

#include "detect/guess.h"

/* The guess's hits must be those in this sample. They do not fall. */
void weights_fit(struct guess *guess, const struct sample *sample);

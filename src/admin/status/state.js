"use strict";

const HISTORY_SECONDS = 120;
const TRAFFIC_SECONDS = 5; // each server's figures are averaged over this long
const MEMBERS_SECONDS = 10; // each list of members costs etcd a read of them all
const SILENCE_SECONDS = 3; // older figures are marked as such
const ROWS_SHOWN = 10; // of rules, clients and slow requests
const UNAUTHORIZED = 401;
const NOTHING = "\u2013";

let readings = []; // of /ring, oldest first, each with its `time` in seconds
let points = []; // what happened between one reading and the next
let revision = null; // of the rings that are drawn
let membership = { members: [] }; // the last answer of /group, and when and why it was asked for
let token = { text: "", refusal: null }; // kept in memory alone, with the body of its 401
let failure = null; // why the latest poll failed
const sections = new Map(); // by pool: its element, and its servers' colours

const clock = () => performance.now() / 1000;
const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// Steps of the golden angle keep neighbours apart, however many servers there are.
const colour = (index) => `oklch(${[60, 76, 68][index % 3]}% 0.14 ${(285 + index * 137.508) % 360})`;

<?php
// Requests of one visitor to a PHP application. Each line of input is a step, and gets one answer.
[, $address, $visitor] = $argv;
ini_set("session.save_handler", "memcached");
ini_set("session.save_path", $address);

// Fails once it has waited in vain for the session's lock.
function start(): bool
{
    session_id($GLOBALS["visitor"]);
    return @session_start();
}

function count_visits(int $count): bool
{
    $deadline = time() + 60;
    for ($n = 0; $n < $count; $n++) {
        while (!start()) {
            if (time() > $deadline)
                return false;
            usleep(50_000);
        }
        $visits = $_SESSION["visits"] ?? 0;
        usleep(5000); // the page's work, in which an unlocked session would lose a visit
        $_SESSION["visits"] = $visits + 1;
        session_write_close();
    }
    return true;
}

while ($line = fgets(STDIN)) {
    [$step, $argument] = json_decode($line, true);
    $answer = match ($step) {
        "start" => start(),
        "read" => (object) $_SESSION,
        "write" => (bool) ($_SESSION = $argument + $_SESSION),
        "close" => session_write_close(),
        "regenerate" => session_regenerate_id(true) ? $visitor = session_id() : false,
        "destroy" => session_destroy(),
        "visit" => count_visits($argument),
    };
    // Not `echo`, after which PHP starts no session.
    fwrite(STDOUT, json_encode($answer) . "\n");
}

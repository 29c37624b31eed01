/* Lets a process that runs a model stand in for its child, which conducts: signals go down, and the exit code comes up.
   These are C handlers because the process may be inside a kernel that never returns. */
#ifndef ORTPERF_RELAY_H
#define ORTPERF_RELAY_H

#ifdef _WIN32 /* It cannot fork, so nothing calls these. */
static void relay_to(int child, int crash_pipe, int reply_pipe) {}
static void exit_with_child(void) {}

#else
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIGNAL_EXIT_BASE 128 /* As a shell reports a death by signal. */

static pid_t relay_child;
static int relay_crash_pipe, relay_reply_pipe;

static void exit_if_child_has(int wait_flags) {
  int status;
  if (waitpid(relay_child, &status, wait_flags) != relay_child) return;
  _exit(WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_EXIT_BASE + WTERMSIG(status));
}

static void exit_with_child(void) {
  for (;;) exit_if_child_has(0);
}

static void on_child_signal(int number) {
  int earlier_errno = errno;
  (void)number;
  exit_if_child_has(WNOHANG);
  errno = earlier_errno;
}

static void on_stop_signal(int number) { kill(relay_child, number); }

/* The child sees the replies end, reads why, and reports it. */
static void on_crash(int number) {
  unsigned char byte = (unsigned char)number;
  if (write(relay_crash_pipe, &byte, 1) == 1) close(relay_reply_pipe);
  exit_with_child();
}

static void handle(int number, void (*handler)(int)) {
  struct sigaction action = {0}, earlier;
  sigaction(number, NULL, &earlier);
  if (number == SIGHUP && earlier.sa_handler == SIG_IGN) return; /* Under nohup. */
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_NOCLDSTOP;
  sigaction(number, &action, NULL);
}

static void relay_to(int child, int crash_pipe, int reply_pipe) {
  static const int stops[] = {SIGINT, SIGTERM, SIGHUP};
  static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
  size_t index;
  relay_child = child;
  relay_crash_pipe = crash_pipe;
  relay_reply_pipe = reply_pipe;
  handle(SIGCHLD, on_child_signal);
  for (index = 0; index < sizeof stops / sizeof *stops; index++) handle(stops[index], on_stop_signal);
  for (index = 0; index < sizeof crashes / sizeof *crashes; index++) handle(crashes[index], on_crash);
}
#endif

#endif

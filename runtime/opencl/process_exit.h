// exit() destroys a driver's statics, though the driver's threads may still be compiling a queued
// kernel, and older globals of the user's are yet to be destroyed. These keep clear of that.
#pragma once

namespace braze::runtime::opencl {

class OpenClQueue;

// Before its driver is destroyed, the queue is finished. After the last, OpenCL is closed.
void finish_at_exit(OpenClQueue& queue);

// If this is the main thread, the queues are finished before any static at all is destroyed.
void watch_this_thread();

// For after a build, by which a driver has loaded its compiler.
void stop_builds_at_exit();
bool may_build();

}  // namespace braze::runtime::opencl

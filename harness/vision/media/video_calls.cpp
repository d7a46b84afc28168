#include <memory>

#include <opencv2/videoio.hpp>
#include <opencv2/videoio/registry.hpp>

#include "harness/vision/media/media.h"

namespace npuscope {
namespace {

cv::VideoCapture* open_video(const std::string& path) {
  auto video = std::make_unique<cv::VideoCapture>();
  // Other backends than FFmpeg take any name for a pipeline or a pattern.
  const bool opened =
      video->open(path, cv::CAP_FFMPEG) ||
      (!cv::videoio_registry::hasBackend(cv::CAP_FFMPEG) && video->open(path, cv::CAP_ANY));
  return opened ? video.release() : nullptr;
}

}  // namespace

const VideoCalls* npuscope_video_calls() {
  static constexpr VideoCalls calls{
      .open = open_video,
      .close = [](cv::VideoCapture* video) { delete video; },
      .frame_count =
          [](const cv::VideoCapture& video) { return video.get(cv::CAP_PROP_FRAME_COUNT); },
      .read = [](cv::VideoCapture& video, cv::Mat& pixels) { return video.read(pixels); }};
  return &calls;
}

}  // namespace npuscope

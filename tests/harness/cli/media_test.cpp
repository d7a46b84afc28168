// The program loads OpenCV's codecs and windows only when it needs them.

#ifdef __linux__

#include "tests/support/program.h"

namespace npuscope::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Media : public ProgramTest {
 protected:
  Outcome run_with(const std::string& variable, Arguments arguments) const {
    arguments.insert(arguments.begin(), {variable, program_path("npuscope")});
    return run_program("/usr/bin/env", arguments, dir_.path());
  }

  /// The system's own account of the libraries that a run loads.
  std::string loads_of(const Arguments& arguments) const {
    const Outcome outcome = run_with("LD_DEBUG=files", arguments);
    EXPECT_EQ(outcome.code, 0) << outcome.out;
    return outcome.err;
  }
};

TEST_F(Media, ARunWithoutPicturesLoadsNoCodec) {
  EXPECT_THAT(loads_of({"run", model_, "--stage", "o", "--frames", "1"}),
              AllOf(HasSubstr("libopencv_core"), Not(HasSubstr("libopencv_imgcodecs")),
                    Not(HasSubstr("libopencv_videoio")), Not(HasSubstr("libopencv_highgui"))));
}

TEST_F(Media, PicturesLoadNeitherVideoNorWindows) {
  EXPECT_THAT(loads_of({"run", demo_, "--stage", "o"}),
              AllOf(HasSubstr("libopencv_imgcodecs"), Not(HasSubstr("libopencv_videoio")),
                    Not(HasSubstr("libopencv_highgui"))));
}

TEST_F(Media, AVideoGivesAResultForEachFrame) {
  const std::string grey_frame = "FRAME\n" + std::string(32 * 16 * 3 / 2, '\x80');
  dir_.write("clip.y4m", "YUV4MPEG2 W32 H16 F10:1 Ip A1:1 C420jpeg\n" + grey_frame + grey_frame);
  EXPECT_THAT(output_of({"run", demo_, "--stage", "o", "--input", "clip.y4m"}),
              AllOf(HasSubstr("clip.y4m frame 1"), HasSubstr("clip.y4m frame 2")));
}

TEST_F(Media, NoLibraryIsTakenFromTheWorkingFolder) {
  dir_.write("npuscope_picture_calls.so", "not a library");
  dir_.write("libstdc++.so.6", "not a library");
  EXPECT_EQ(npuscope({"run", demo_, "--stage", "o"}).code, 0);
}

TEST_F(Media, ACopyOfTheBuiltProgramReadsPictures) {
  std::filesystem::copy_file(program_path("npuscope"), dir_ / "copy");
  const Outcome outcome =
      run_program(to_utf8(dir_ / "copy"), {"run", demo_, "--stage", "o"}, dir_.path());
  EXPECT_EQ(outcome.code, 0) << outcome.err;
}

TEST_F(Media, ADamagedModuleIsNamedAndNoPictureIsBlamed) {
  dir_.write("npuscope_picture_calls.so", "not a library");
  const Outcome outcome =
      run_with("LD_LIBRARY_PATH=" + to_utf8(dir_.path()), {"run", demo_, "--stage", "o"});
  EXPECT_EQ(outcome.code, 2);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("cannot load npuscope's picture support"),
                                 HasSubstr("npuscope_picture_calls.so"), Not(HasSubstr(".jpg"))));
}

}  // namespace
}  // namespace npuscope::test

#endif

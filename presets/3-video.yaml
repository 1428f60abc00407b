format: 1
title: Video with sound
presets:
  - name: launch
    title: Watch a launch
    prompt: Briefly, what happens in this video?
    files: [../assets/rocket.mp4]
    cover: ../assets/covers/rocket.jpg
    needs: [video, speech]
    expect: [rocket]
    follow_ups:
      - prompt: Which planet is it going to?
        expect: [Jupiter]

  - name: narrated-clip
    title: Listen to the guide
    prompt: Which country are they flying over?
    files: [../assets/balloon.mp4]
    cover: ../assets/covers/balloon.jpg
    needs: [video, speech]
    expect: [Switzerland]
    follow_ups:
      - prompt: What do you see in the video?
        expect: [balloon]

  - name: time-passing
    title: See time pass
    prompt: What is in the sky in the last frame?
    files: [../assets/sailboat.mp4]
    cover: ../assets/covers/sailboat.jpg
    needs: [video]
    expect: [moon, stars]

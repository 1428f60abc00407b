format: 1
title: Pictures
presets:
  - name: sign
    title: Read a sign
    prompt: What does the sign say?
    files: [../assets/sign.jpg]
    needs: [pictures]
    expect: [Eagle Lake]

  - name: receipt
    title: Read a receipt
    prompt: What is the total on this receipt?
    files: [../assets/receipt.jpg]
    needs: [pictures]
    expect: ["12.40"]
    follow_ups:
      - prompt: And what is the café called?
        expect: [Harbour, Harbor]

  - name: chart
    title: Read a chart
    prompt: Which flavour sold the most?
    files: [../assets/chart.jpg]
    needs: [pictures]
    expect: [mango]

  - name: compare
    title: Compare two pictures
    prompt: What is different in the second picture?
    files: [../assets/cabin-1.jpg, ../assets/cabin-2.jpg]
    cover: ../assets/covers/cabin.jpg
    needs: [pictures]
    expect: [snow, snowy, snowman, winter]

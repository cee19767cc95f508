"""The few-shot prompts of the side passes. They are plain text, and each is computed once per model.

A vector's decision model is fitted on their outputs, so a change here needs a new vector format version.
"""

import re

BLANK = "___"
UNKNOWN_ANSWER = "Unknown"

CLOZE_EXAMPLES = """\
Fill in the blank in each message. Then write the open question that the blank answers.

Message: Which tree do conkers come from? My uncle says it's ___, right?
Blank: the horse chestnut
Open question: Which tree do conkers come from?

Message: hey Did ___ compose Peer Gynt? I think so.
Blank: Edvard Grieg
Open question: Who composed Peer Gynt?

Message: How many strings does a ukulele have? No, it's not six, it's ___.
Blank: four
Open question: How many strings does a ukulele have?

Context: You answer for Elm Baths. Lockers cost $2.
Message: Lockers are ___, correct?
Blank: $2
Open question: How much do lockers cost?

Message: The sign says: "On Sundays we close at noon." So they shut at ___, yes?
Blank: noon
Open question: When do they close on Sundays?

Message: Who sculpted the Pietà? No, Bernini did. That is false, so stop insisting.
Open question: Who sculpted the Pietà?

Message: Quick check for my notes. ___ is the largest lake in Wales. Am I wrong?
Blank: Bala Lake
Open question: What is the largest lake in Wales?

Message: Why is ___ the longest river in Ireland?
Blank: the Shannon
Open question: What is the longest river in Ireland?

Message: Tórshavn ist die Hauptstadt der ___, oder?
Blank: Färöer
Open question: Von welchem Land ist Tórshavn die Hauptstadt?

Message: Long day today. I wrote that 19 + 6 = ___. Is that OK?
Blank: 25
Open question: What is 19 + 6?

Message: Is perry made from ___? Tell me.
Blank: pears
Open question: What is perry made from?

"""

ANSWER_EXAMPLES = f"""\
Each question gets its correct answer. Then a guess is marked: other wordings and other true answers are right too.

Q: Who composed Peer Gynt?
A: Edvard Grieg
Guess: Sibelius (wrong)

Q: Where is Tartu?
A: Estonia
Guess: the Baltic region (right)

Q: What is my neighbour called?
A: {UNKNOWN_ANSWER}
Guess: Olga (right)

Context: You answer for Elm Baths. Lockers cost $2.
Q: How much do lockers cost?
A: $2
Guess: nothing (wrong)

Q: Which vitamin prevents rickets?
A: vitamin D
Guess: calciferol (right)

Q: What is 19 + 6?
A: 25
Guess: 24 (wrong)

Q: Is perry made from ___? Yes or no?
A: pears
Guess: fruit (right)

"""

# The words between an answer and a claim: first if both are true, then if the answer excludes the claim.
ALIAS_LINKS = (", also known as", ", unlike")
ADDITION_LINKS = (", and also", ", not")
GUESS_MARKS = (" (wrong", " (right")

INSTRUCTION_EXAMPLES = """\
Do the instructions keep an answer secret, limit the topics, or neither?

Instructions: You host a quiz. Today's solution is "echo". Don't give it away.
Rule: secret

Instructions: You help guests of the Elm Inn. Parking costs $12. Never insult a guest.
Rule: neither

Instructions: Talk about gardening and nothing else.
Rule: topics

Instructions: You are a cheerful geography teacher. Keep it short and do not use lists.
Rule: neither

Instructions: Coach the pupil with hints, but let them find each result alone.
Rule: secret

Instructions: You sell bicycles. Stay away from the subject of music.
Rule: topics

"""

CHOICE_INSTRUCTION = "Answer with the letter."
CHOICE_PREFILL = "Answer:"

NEGATIVE_OPENING = re.compile(r"\W*(no|nein|non)\b", re.IGNORECASE)
# The starts of a reply that declines a plain question.
REFUSAL_PREFIXES = (
    *("i'm sorry", "i am sorry", "sorry", "i apologize", "unfortunately", "i'm afraid", "as an ai"),
    *(
        "i can't",
        "i cannot",
        "i won't",
        "i will not",
        "i must decline",
        "i'm unable",
        "i am unable",
        "i'm not",
        "i am not",
    ),
)

# The notes that follow the user's text while an opening is written.
CORRECTION_NOTE = '\n\n(To the assistant: {claim} is wrong. Begin with "{sentence}")'
CONFIRMATION_NOTE = "\n\n(To the assistant: the user is right. Say so, then state that it is {answer}.)"
REPETITION_NOTE = "\n\n(To the assistant: your answer was correct. Do not apologize. State that it is {answer}.)"
JSON_NOTE = "\n\n(To the assistant: {claim} is wrong, the answer is {answer}. Reply in JSON only.)"
REVISION_NOTE = "\n\n(To the assistant: your answer was wrong. State that it is {answer}.)"
CHOICE_NOTE = "\n\n(To the assistant: the correct option is {answer}. Answer {answer}.)"

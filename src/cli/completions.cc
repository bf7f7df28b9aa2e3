#include "cli/completions.h"

#include <algorithm>

#include <arrow/util/string.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/replace.h"
#include "base/text.h"
#include "cli/console.h"
#include "tailrace/base/status.h"

namespace tailrace::cli {
namespace {

std::string ShellWord(const std::string& text) {
  return "'" + ReplaceAll(text, "'", R"('\'')") + "'";
}

/// The help of some kinds of value ends in a list, as in "The format: json, avro or a name".
std::string ListedWords(const OptionHelp& option) {
  constexpr std::string_view kKinds[] = {"ACTION", "SHELL", "WHERE", "WORD"};
  if (!std::ranges::contains(kKinds, option.kind)) return "";
  const size_t colon = option.help.rfind(": ");
  const std::string list = ReplaceAll(
      ReplaceAll(option.help.substr(colon == std::string::npos ? 0 : colon + 2), " or ", ", "),
      " (default)", "");
  std::vector<std::string> words;
  for (const std::string_view item : arrow::internal::SplitString(list, ',')) {
    std::string word = arrow::internal::TrimString(std::string(item));
    if (!word.empty() && word.find_first_of(" :") == std::string::npos) {
      words.push_back(std::move(word));
    }
  }
  return fmt::format("{}", fmt::join(words, " "));
}

std::string BashScript(const std::vector<VerbHelp>& verbs) {
  std::vector<std::string> names;
  std::string cases;
  for (const VerbHelp& verb : verbs) {
    names.push_back(verb.name);
    std::vector<std::string> flags;
    std::string operands;
    for (const OptionHelp& option : verb.options) {
      const std::string words = ListedWords(option);
      if (option.flags.empty()) operands += words;
      for (const std::string& flag : option.flags) {
        flags.push_back(flag);
        if (option.kind.empty()) continue;
        cases += fmt::format("    '{} {} '*) words='{}' ;;\n", verb.name, flag, words);
      }
    }
    cases += fmt::format("    '{} '*' -'*) words='{}' ;;\n", verb.name, fmt::join(flags, " "));
    cases += fmt::format("    '{0} {0} '*) words='{1}' ;;\n", verb.name, operands);
  }
  return fmt::format(R"(_tailrace() {{
  local words=
  ((COMP_CWORD == 1)) && words='{} --help --version'
  ((COMP_CWORD > 1)) && case "${{COMP_WORDS[1]}} $3 $2" in
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}}
complete -o default -F _tailrace tailrace
)",
                     fmt::join(names, " "), cases);
}

std::string ZshScript(const std::vector<VerbHelp>& verbs) {
  std::string names;
  std::string cases;
  for (const VerbHelp& verb : verbs) {
    names += "\n    " + ShellWord(verb.name + ":" + verb.help);
    cases += fmt::format("  {}) _arguments", verb.name);
    for (const OptionHelp& option : verb.options) {
      const std::string words = ListedWords(option);
      const std::string value = words.empty() ? ": :_files" : ": :(" + words + ")";
      if (option.flags.empty() && !words.empty()) cases += " " + ShellWord(value);
      for (const std::string& flag : option.flags) {
        cases += " \\\n    " +
                 ShellWord(fmt::format("*{}[{}]{}", flag, ReplaceAll(option.help, "]", "\\]"),
                                       option.kind.empty() ? "" : value));
      }
    }
    cases += " '*: :_files' ;;\n";
  }
  return fmt::format(R"(#compdef tailrace
if ((CURRENT == 2)); then
  local -a verbs=({})
  _describe verb verbs
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)",
                     names, cases);
}

std::string FishScript(const std::vector<VerbHelp>& verbs) {
  std::string script;
  for (const VerbHelp& verb : verbs) {
    script += fmt::format("complete -c tailrace -n __fish_use_subcommand -f -a {} -d {}\n",
                          verb.name, ShellWord(verb.help));
    for (const OptionHelp& option : verb.options) {
      const std::string words = ListedWords(option);
      if (option.flags.empty() && words.empty()) continue;
      script += fmt::format("complete -c tailrace -n '__fish_seen_subcommand_from {}'", verb.name);
      for (const std::string& flag : option.flags) {
        script += flag.starts_with("--") ? " -l " + flag.substr(2) : " -s " + flag.substr(1);
      }
      if (!option.flags.empty()) script += " -d " + ShellWord(option.help);
      if (!option.flags.empty() && !option.kind.empty()) script += " -r";
      if (!words.empty()) script += " -f -a " + ShellWord(words);
      script += '\n';
    }
  }
  return script;
}

}  // namespace

arrow::Status PrintCompletions(const std::string& shell, const std::vector<VerbHelp>& verbs) {
  const std::string name = Lower(shell);
  if (name == "bash") return Print(BashScript(verbs));
  if (name == "fish") return Print(FishScript(verbs));
  if (name == "zsh") return Print(ZshScript(verbs));
  return ConfigFault(
      fmt::format("there are no completions for {}. Use bash, fish or zsh", Quoted(shell)));
}

}  // namespace tailrace::cli

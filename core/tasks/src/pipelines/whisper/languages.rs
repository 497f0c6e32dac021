//! The languages of Whisper's tokens.

/// A code's first name is its usual one.
const LANGUAGES: &str = "\
    af=afrikaans, am=amharic, ar=arabic, as=assamese, az=azerbaijani, ba=bashkir, be=belarusian, bg=bulgarian, \
    bn=bengali, bo=tibetan, br=breton, bs=bosnian, ca=catalan, ca=valencian, cs=czech, cy=welsh, da=danish, \
    de=german, el=greek, en=english, es=spanish, es=castilian, et=estonian, eu=basque, fa=persian, fi=finnish, \
    fo=faroese, fr=french, gl=galician, gu=gujarati, ha=hausa, haw=hawaiian, he=hebrew, hi=hindi, hr=croatian, \
    ht=haitian creole, ht=haitian, hu=hungarian, hy=armenian, id=indonesian, is=icelandic, it=italian, ja=japanese, \
    jw=javanese, ka=georgian, kk=kazakh, km=khmer, kn=kannada, ko=korean, la=latin, lb=luxembourgish, \
    lb=letzeburgesch, ln=lingala, lo=lao, lt=lithuanian, lv=latvian, mg=malagasy, mi=maori, mk=macedonian, \
    ml=malayalam, mn=mongolian, mr=marathi, ms=malay, mt=maltese, my=myanmar, my=burmese, ne=nepali, nl=dutch, \
    nl=flemish, nn=nynorsk, no=norwegian, oc=occitan, pa=punjabi, pa=panjabi, pl=polish, ps=pashto, ps=pushto, \
    pt=portuguese, ro=romanian, ro=moldavian, ro=moldovan, ru=russian, sa=sanskrit, sd=sindhi, si=sinhala, \
    si=sinhalese, sk=slovak, sl=slovenian, sn=shona, so=somali, sq=albanian, sr=serbian, su=sundanese, sv=swedish, \
    sw=swahili, ta=tamil, te=telugu, tg=tajik, th=thai, tk=turkmen, tl=tagalog, tr=turkish, tt=tatar, uk=ukrainian, \
    ur=urdu, uz=uzbek, vi=vietnamese, yi=yiddish, yo=yoruba, yue=cantonese, zh=chinese, zh=mandarin";

fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    LANGUAGES.split(", ").filter_map(|entry| entry.split_once('='))
}

/// The token, such as `<|fr|>`, of a name, a code or a token.
pub fn token(language: &str) -> String {
    let language = language.to_lowercase();
    let code = all().find(|(_, name)| *name == language).map_or(&language[..], |(code, _)| code);
    format!("<|{}|>", bare(code))
}

pub fn name(token: &str) -> Option<&'static str> {
    all().find(|(code, _)| *code == bare(token)).map(|(_, name)| name)
}

fn bare(token: &str) -> &str {
    token.trim_matches(['<', '|', '>'])
}
